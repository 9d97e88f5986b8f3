"""Planning on the model that an agent has estimated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopts.core.pytrees import take
from jaxopts.engine.models.tally import UNAVAILABLE, Tally

_MAX_SWEEPS = 100_000
_DENSE_SWEEPS, _SPARSE_SWEEPS = 24, 6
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
    only 1/M of the model. It stops when a full backup changes no state's value by more than
    rounding, or than the share `tolerance` of the terms that make it up. Past γ = 0.9 that share
    shrinks with 1 − γ, since the error that a change leaves grows.
    """
    shares = jnp.where(known, 1 / jnp.maximum(tally.counts, 1).astype(start.dtype), 0)
    reward = jnp.where(known, shares * tally._sums[..., 0] if rewards else 0, unknown_value)
    reward = jnp.where(tally._counts == UNAVAILABLE, -jnp.inf, reward)
    # With the states' axis last, which vectorises.
    reward, model = reward.T, _Model.of(tally, shares)
    turns = _DENSE_SWEEPS if tally._successors is None else _SPARSE_SWEEPS

    share = tolerance * jnp.minimum(1, 10 * (1 - tally._discount))
    share = jnp.maximum(share, 4 * jnp.finfo(reward.dtype).eps)

    def improve(carry: tuple) -> tuple:
        q, _, _, sweeps = carry
        greedy = q.argmax(axis=0)
        gain, onward = _best(_chosen(reward, greedy)), model.under(greedy)
        values = jax.lax.fori_loop(0, turns, lambda _, v: gain + onward.ahead(v)[0], _best(q))
        sizes = abs(gain) + onward.ahead(abs(values))[0]
        return reward + model.ahead(values), values, share * sizes, sweeps + turns

    def unfinished(carry: tuple) -> jax.Array:
        q, values, allowed, sweeps = carry
        return (abs(_best(q) - values) > allowed).any() & (sweeps < _MAX_SWEEPS)

    values = _best(start.T)
    first = reward + model.ahead(values), values, share * abs(values), jnp.int32(0)
    return jax.lax.while_loop(unfinished, improve, first)[0].T


class _Model(NamedTuple):
    """The γ^τ of each end state: means [K, M, S] beside their successors, or else sums [S, M, S].

    The sums are too large to copy for each plan, so their `shares` [M, S] stay apart.
    """

    weights: jax.Array
    successors: jax.Array | None = None
    shares: jax.Array | None = None

    @classmethod
    def of(cls, tally: Tally, shares: jax.Array) -> "_Model":
        if tally._successors is None:
            return cls(tally._weights, shares=shares.T)
        weights = shares[..., None] * tally._weights
        return cls(weights.T, jnp.maximum(tally._successors, 0).T.astype(jnp.uint32))

    def under(self, policy: jax.Array) -> "_Model":
        """The model of one slot in each state."""
        if self.successors is not None:
            return jax.tree.map(lambda table: _chosen(table, policy), self)
        rows = self.weights[jnp.arange(len(policy)), policy]
        assert self.shares is not None
        return _Model(rows[:, None], shares=_chosen(self.shares, policy))

    def ahead(self, values: jax.Array) -> jax.Array:
        """[M, S] E[γ^τ V(s′)]."""
        if self.successors is None:
            assert self.shares is not None
            return self.shares * jnp.matmul(self.weights, values, precision="highest").T
        terms = self.weights * take(values, self.successors)
        return sum(terms[1:], terms[0]) if len(terms) <= 16 else terms.sum(axis=0)


def _chosen(table: jax.Array, policy: jax.Array) -> jax.Array:
    """[…, 1, S] the entries of a table […, M, S] for one slot in each state."""
    is_chosen = jax.lax.broadcasted_iota(policy.dtype, table.shape, table.ndim - 2)
    is_chosen = is_chosen == jnp.broadcast_to(policy, table.shape)
    return jnp.where(is_chosen, table, 0).sum(axis=-2, keepdims=True, dtype=table.dtype)


def _best(q: jax.Array) -> jax.Array:
    values = q.max(axis=0)
    return jnp.where(values == -jnp.inf, 0, values)
