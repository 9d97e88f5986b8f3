"""Planning on the model that an agent has estimated."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopts.agents.tally import UNAVAILABLE, Tally
from jaxopts.core.indexing import take

_MAX_SWEEPS = 100_000
_DENSE_SWEEPS, _SPARSE_SWEEPS = 24, 8
"""The sweeps under each policy."""


def planned_values(
    tally: Tally,
    known: jax.Array,
    unknown_value: ArrayLike,
    start: jax.Array,
    tolerance: ArrayLike,
    rewards: bool = True,
) -> jax.Array:
    """Q [S, M] for the estimates of the `known` pairs; the others are worth `unknown_value`.

    It is modified policy iteration from the table `start`, since a sweep under one policy reads
    only 1/M of the model. It stops when a full backup changes no state's value by more than the
    tolerance, or than its rounding.
    """
    shares = jnp.where(known, 1 / jnp.maximum(tally.counts, 1).astype(start.dtype), 0)
    reward = jnp.where(known, shares * tally._sums[..., 0] if rewards else 0, unknown_value)
    reward = jnp.where(tally._counts == UNAVAILABLE, -jnp.inf, reward)
    states, slots = reward.shape
    ahead = _expectation(tally, shares, slice(None))
    turns = _DENSE_SWEEPS if tally._successors is None else _SPARSE_SWEEPS

    def backup(values: jax.Array) -> jax.Array:
        return reward + ahead(values).reshape(reward.shape)

    def improve(carry: tuple) -> tuple:
        _, q, sweeps = carry
        greedy = jnp.arange(states) * slots + q.argmax(axis=1)
        gain, onward = _best(reward.reshape(-1, 1)[greedy]), _expectation(tally, shares, greedy)
        values = jax.lax.fori_loop(0, turns, lambda _, v: gain + onward(v), _best(q))
        return values, backup(values), sweeps + turns

    def unfinished(carry: tuple) -> jax.Array:
        before, q, sweeps = carry
        after = _best(q)
        floor = jnp.maximum(tolerance, 4 * jnp.finfo(q.dtype).eps * abs(after))
        return (abs(after - before) > floor).any() & (sweeps < _MAX_SWEEPS)

    first = _best(start)
    return jax.lax.while_loop(unfinished, improve, (first, backup(first), jnp.int32(0)))[1]


def _expectation(
    tally: Tally, shares: jax.Array, pairs: jax.Array | slice
) -> Callable[[jax.Array], jax.Array]:
    """The function of V that gives E[γ^τ V(s′)] for some pairs, which are numbered s·M + slot."""
    weights, share = tally._weights.reshape(shares.size, -1)[pairs], shares.ravel()[pairs]
    if tally._successors is None:
        return lambda values: share * jnp.matmul(weights, values, precision="highest")
    successors = jnp.maximum(tally._successors.reshape(shares.size, -1)[pairs], 0)
    # With the pairs' axis last, which vectorises.
    weights, successors = share[None] * weights.T, successors.T.astype(jnp.uint32)

    def gathered(values: jax.Array) -> jax.Array:
        terms = weights * take(values, successors)
        return sum(terms[1:], terms[0]) if len(terms) <= 16 else terms.sum(axis=0)

    return gathered


def _best(q: jax.Array) -> jax.Array:
    values = q.max(axis=1)
    return jnp.where(values == -jnp.inf, 0, values)
