"""One step of expectation under an MDP, laid out for speed."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import is_traced, take

_MAX_UNROLLED = 64
"""The most outcomes of a state, A·K, that are unrolled into one loop over the states."""

_MANY_OUTCOMES = 16
"""From this K on, the tables keep their own layout, and are gathered in chunks."""

_CHUNK = 2**15
"""The outcomes in such a chunk, which stays in a CPU's cache."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Dynamics:
    """An MDP in one of three layouts, by its number of outcomes.

    With few, the state axis is last, which vectorises where a short axis of K would not. With
    many, the tables stay as they are. If K is near S they are matrices, since a product then beats
    a gather.

    Attributes:
        reward: [A, S] the expected reward; 0 for an unavailable action.
        weights: the chance of each outcome that goes on: [A, K, S] if `states_last`, or else
            [S, A, K], or [S, A, S] as matrices.
        successors: shaped like `weights`, or None for matrices.
        discount: [] γ.
    """

    reward: jax.Array
    weights: jax.Array
    successors: jax.Array | None
    discount: jax.Array
    states_last: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, mdp: MDP, ready: bool = False) -> "Dynamics":
        """Lays an MDP out. If it `is_ready`, that takes no copy of its tables."""
        weights, successors = mdp.probabilities if ready else onward_chances(mdp), mdp.successors
        laid_out = functools.partial(cls, reward=expected_reward(mdp).T, discount=mdp.discount)
        if _is_dense(mdp):
            return laid_out(
                weights=weights if ready else spread(successors, weights), successors=None
            )
        if _has_many_outcomes(mdp):
            return laid_out(weights=weights, successors=successors)
        # An unsigned index has one bound less to check.
        successors = successors.transpose(1, 2, 0).astype(jnp.uint32)
        return laid_out(weights=weights.transpose(1, 2, 0), successors=successors, states_last=True)

    @property
    def masses(self) -> jax.Array:
        """[A, S] the chance that an episode goes on after a step."""
        return self.weights.sum(axis=1) if self.states_last else self.weights.sum(axis=2).T

    def action_values(self, values: jax.Array) -> list[jax.Array]:
        """r + γ Σ p V(s′) for each action, in blocks [actions, S] that fuse with what follows."""
        weights, successors = self.weights, self.successors
        if successors is None:
            # TF32, the default on recent GPUs, is percents off at high discounts.
            return [
                self.reward + self.discount * jnp.matmul(weights, values, precision="highest").T
            ]
        if not self.states_last:
            return [self.reward + self.discount * _gathered(weights, successors, values).T]
        actions, outcomes, _ = successors.shape
        if actions * outcomes > _MAX_UNROLLED:
            return [self.reward + self.discount * (weights * take(values, successors)).sum(axis=1)]
        ahead = (
            sum(weights[a, k] * take(values, successors[a, k]) for k in range(outcomes))
            for a in range(actions)
        )
        return [(r + self.discount * v)[None] for r, v in zip(self.reward, ahead, strict=True)]

    def under(self, policy: jax.Array) -> "Dynamics":
        """The dynamics of one action, which is that of a `policy` [S]."""
        actions, states = self.reward.shape

        def own(table: jax.Array) -> jax.Array:
            if not self.states_last:
                pairs = jnp.arange(states, dtype=jnp.int32) * actions + policy.astype(jnp.int32)
                return take(table.reshape(-1, table.shape[2]), pairs)[:, None]
            if table[..., 0].size > _MAX_UNROLLED:
                return _pick(table, policy)[None]
            index = jnp.broadcast_to(policy, (1, *table.shape[1:]))
            return jax.lax.select_n(index, *jnp.split(table, actions))  # faster than a gather

        weights, successors = jax.tree.map(own, (self.weights, self.successors))
        reward = _pick(self.reward, policy)[None]
        return dataclasses.replace(self, reward=reward, weights=weights, successors=successors)

    def follow(self, policy: jax.Array, values: jax.Array) -> jax.Array:
        """[S] r + γ Σ p V(s′) under a `policy` of actions [S], or of their chances [S, A]."""
        if policy.ndim == 2:
            return (policy.T * jnp.concatenate(self.action_values(values))).sum(axis=0)
        if self.successors is None:
            return _pick(self.action_values(values)[0], policy)
        if not self.states_last:
            return self.under(policy).action_values(values)[0][0]
        terms = _pick(self.weights, policy) * take(values, _pick(self.successors, policy))
        return _pick(self.reward, policy) + self.discount * terms.sum(axis=0)


def is_ready(mdp: MDP) -> bool:
    """Whether its `probabilities` are known to serve as the weights of its `Dynamics`."""
    if is_traced(mdp) or not _has_many_outcomes(mdp):
        return False
    if np.asarray(mdp.terminates).any() or not np.asarray(mdp.available).all():
        return False
    successors, states = np.asarray(mdp.successors), np.arange(mdp.num_states, dtype=np.int32)
    return not _is_dense(mdp) or (
        successors.shape[2] == len(states) and bool((successors == states).all())
    )


def expected_reward(mdp: MDP) -> jax.Array:
    """[S, A] the mean reward of a step; 0 for an unavailable action."""
    return jnp.where(mdp.available, within_range((mdp.probabilities * mdp.rewards).sum(axis=-1)), 0)


def within_range(values: jax.Array) -> jax.Array:
    """The lowest float in place of −inf, to which sums of it overflow, and which makes NaN of 0."""
    return jnp.maximum(values, jnp.finfo(values.dtype).min)


def onward_chances(mdp: MDP) -> jax.Array:
    """[S, A, K] the chance of each outcome after which the episode goes on."""
    return jnp.where(mdp.available[..., None] & ~mdp.terminates, mdp.probabilities, 0)


def spread(successors: jax.Array, weights: jax.Array) -> jax.Array:
    """Adds up the weights [S, …, K] of each successor, into [S, …, S]."""
    states, outcomes = len(successors), successors.shape[-1]

    def add_up(weights: jax.Array) -> jax.Array:
        rows = jax.vmap(lambda at, w: jnp.zeros(states, w.dtype).at[at].add(w))(
            successors.reshape(-1, outcomes), weights.reshape(-1, outcomes)
        )
        return rows.reshape(*successors.shape[:-1], states)

    if outcomes != states:
        return add_up(weights)
    columns = jax.lax.broadcasted_iota(successors.dtype, successors.shape, successors.ndim - 1)
    return jax.lax.cond((successors == columns).all(), lambda weights: weights, add_up, weights)


def _has_many_outcomes(mdp: MDP) -> bool:
    return mdp.successors.shape[2] >= _MANY_OUTCOMES


def _is_dense(mdp: MDP) -> bool:
    return 4 * mdp.successors.shape[2] >= mdp.num_states > 16


def _gathered(weights: jax.Array, successors: jax.Array, values: jax.Array) -> jax.Array:
    """[S, A] Σ p V(s′), from tables [S, A, K]."""
    shape, outcomes = weights.shape[:2], weights.shape[2]
    tables, rows = (
        [table.reshape(-1, outcomes) for table in (weights, successors)],
        shape[0] * shape[1],
    )
    size = min(rows, max(1, _CHUNK // outcomes)) if jax.default_backend() == "cpu" else rows

    def add(chunk: jax.Array, sums: jax.Array) -> jax.Array:
        """The last chunk overlaps the one before."""
        chances, states = (jax.lax.dynamic_slice_in_dim(x, chunk * size, size) for x in tables)
        new = jnp.vecdot(chances, take(values, states.astype(jnp.uint32)), precision="highest")
        return jax.lax.dynamic_update_slice_in_dim(sums, new, chunk * size, 0)

    return jax.lax.fori_loop(0, -(-rows // size), add, jnp.zeros(rows, values.dtype)).reshape(shape)


def _pick(table: jax.Array, policy: jax.Array) -> jax.Array:
    """`table[policy[s], …, s]` for each state s."""
    index = jnp.broadcast_to(policy, (1, *table.shape[1:]))
    return jnp.take_along_axis(table, index, axis=0, mode="promise_in_bounds")[0]
