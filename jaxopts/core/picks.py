"""What the rows of option tables pick in an MDP, where actions and callees may be unavailable."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.core.option_tables import Tables

EMPTY = -1
"""The value of a menu entry, a slot or a pick that holds nothing. It is never used as an index."""


class Picks(NamedTuple):
    """A pick is an action below A, or A + the row that is called.

    Attributes:
        likeliest: [T, S] each row's likeliest pick, or EMPTY where it has none, and so ends.
        chances: [T, S, C] those of a stochastic policy's entries, among the available ones.
        meanings: [T, C] the pick that each of those entries stands for.
    """

    likeliest: jax.Array
    chances: jax.Array | None = None
    meanings: jax.Array | None = None

    def of_row(self, row: Any) -> tuple[jax.Array, jax.Array]:
        """A row's picks [S, C] and their chances, where C is 1 if it is deterministic."""
        if self.chances is None or self.meanings is None:
            picks = self.likeliest[row][:, None]
            return picks.clip(0), picks != EMPTY
        return jnp.broadcast_to(self.meanings[row], self.chances.shape[1:]), self.chances[row]

    def renamed(self, names: jax.Array) -> "Picks":
        """With the pick `names[p]` in place of each pick p."""
        likeliest = jnp.where(self.likeliest == EMPTY, EMPTY, names[self.likeliest])
        return Picks(
            likeliest, self.chances, self.meanings if self.chances is None else names[self.meanings]
        )


def allowed(available: jax.Array, states: jax.Array, actions: jax.Array) -> jax.Array:
    """Whether the mask [S, A] has each action in its state. What is no action at all, it hasn't."""
    return available.at[states, actions.astype(jnp.int32)].get(mode="fill", fill_value=False)


def picks_of(available: jax.Array, tables: Tables) -> Picks:
    """The picks, given the actions [S, A] that the MDP allows.

    A callee is available where it can start and has a pick of its own. A stochastic policy shares
    the chances of unavailable entries among the others, in proportion.
    """
    (policy, termination, nesting), actions = tables, available.shape[1]
    states = jnp.arange(len(available))[None]
    if tables.plain:
        return Picks(jnp.where(allowed(available, states, policy), policy, EMPTY))
    entries = jnp.arange(policy.shape[-1])[None] if tables.stochastic else policy
    meanings = jnp.broadcast_to(entries.astype(jnp.int32), (len(policy), entries.shape[1]))
    if nesting:
        exists = meanings < actions + nesting.count[:, None]
        meanings = jnp.where(meanings < actions, meanings, meanings + nesting.first[:, None])
        meanings = jnp.where(exists, meanings, actions)  # row 0, which is never a callee
    callable = jnp.zeros(termination.shape, bool)
    for _ in range(tables.depth):
        usable = jnp.concatenate([available.T, callable])  # [A + T, S]
        if tables.stochastic:
            mass = jnp.where(usable[meanings].swapaxes(1, 2), policy, 0)
            total = mass.sum(axis=-1, keepdims=True)
            best = jnp.take_along_axis(meanings, mass.argmax(axis=-1), axis=1)
            best = jnp.where(total[..., 0] > 0, best, EMPTY)
            picks = Picks(best, mass / jnp.where(total > 0, total, 1), meanings)
        else:
            picks = Picks(jnp.where(usable[meanings, states], meanings, EMPTY))
        if nesting:
            callable = nesting.initiation & (picks.likeliest != EMPTY)
    return picks


def stop_chances(picks: Picks, tables: Tables) -> jax.Array:
    """[T, S] each row's β, which is 1 where it has no pick; boolean if it can be."""
    certain = jnp.ones((), tables.termination.dtype)
    return jnp.where(picks.likeliest == EMPTY, certain, tables.termination)


def hashed(*arrays: Any) -> jax.Array:
    """A 32-bit hash of the elements at each place of some arrays, which count as float32 or int."""
    word = jnp.uint32(0x9E3779B9)
    for array in jnp.broadcast_arrays(*arrays):
        is_whole = jnp.issubdtype(array.dtype, jnp.integer)
        word += array.astype(jnp.uint32) if is_whole else array.astype(jnp.float32).view(jnp.uint32)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's last step
            word = (word ^ (word >> shift)) * jnp.uint32(factor)
        word ^= word >> 16
    return word


def marks_of(available: jax.Array, tables: Tables) -> jax.Array:
    """[T, 2] a hash of each row's behaviour, in which a callee counts by its own behaviour."""
    picks = picks_of(available, jax.lax.stop_gradient(tables))
    meanings, chances = jax.vmap(picks.of_row)(jnp.arange(len(tables.policy)))
    if tables.stochastic:  # as given, since the last bits of a quotient depend on the program
        chances = jnp.where(chances > 0, jax.lax.stop_gradient(tables.policy), 0)
    states, actions = (jnp.arange(size, dtype=jnp.uint32) for size in available.shape)

    def mixed(meaning: Any, chance: jax.Array, state: jax.Array) -> jax.Array:
        words = [hashed(seed, word, chance, state) for seed, word in enumerate(meaning)]
        return jnp.where(chance.astype(bool)[None], jnp.stack(words), 0)

    ending = mixed((-1, -1), stop_chances(picks, tables), states[None]).sum(2, jnp.uint32)
    marks = ending
    for _ in range(tables.depth):
        known = jnp.concatenate([jnp.stack([actions, actions]), marks], axis=1)
        terms = mixed(known[:, meanings.astype(jnp.int32)], chances, states[None, :, None])
        marks = ending + terms.sum((2, 3), jnp.uint32)
    return marks.T


def distinct_picks(available: jax.Array, tables: Tables) -> tuple[Picks, jax.Array]:
    """Picks in which one row stands for all that behave alike, and for each row, that pick [T].

    So a learner can tell that a callee is an option on offer, however the two were put together.
    """
    picks, actions = picks_of(available, tables), available.shape[1]
    rows = jnp.arange(len(tables.policy), dtype=jnp.int32)
    if not tables.nesting:
        return picks, actions + rows
    marks = marks_of(available, tables)
    twins = actions + (marks[:, None] == marks[None]).all(axis=-1).argmax(axis=1).astype(jnp.int32)
    return picks.renamed(jnp.concatenate([jnp.arange(actions, dtype=jnp.int32), twins])), twins
