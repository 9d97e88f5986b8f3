"""One step of expectation under an MDP, laid out for speed."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import take

_MAX_UNROLLED = 64
"""The most outcomes of a state, A·K, that are unrolled into one loop over the states."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Dynamics:
    """An MDP with its state axis last, which vectorises where a last axis of K would not.

    Attributes:
        reward: [A, S] the expected reward; 0 for an unavailable action.
        weights: [A, K, S] the chance of each outcome that goes on; or [S, A, S] if dense.
        successors: [A, K, S], or None if dense.
        discount: [] γ.
    """

    reward: jax.Array
    weights: jax.Array
    successors: jax.Array | None
    discount: jax.Array

    @classmethod
    def of(cls, mdp: MDP) -> "Dynamics":
        """Lays an MDP out: as matrices if K is near S, since a product then beats a gather."""
        states, _, outcomes = mdp.successors.shape
        if 4 * outcomes >= states > 16:
            weights, successors = spread(mdp.successors, onward_chances(mdp)), None
        else:
            # An unsigned index has one bound less to check.
            weights = onward_chances(mdp).transpose(1, 2, 0)
            successors = mdp.successors.transpose(1, 2, 0).astype(jnp.uint32)
        reward = expected_reward(mdp).T
        return cls(reward=reward, weights=weights, successors=successors, discount=mdp.discount)

    @property
    def masses(self) -> jax.Array:
        """[A, S] the chance that an episode goes on after a step."""
        return self.weights.sum(axis=2).T if self.successors is None else self.weights.sum(axis=1)

    def action_values(self, values: jax.Array) -> list[jax.Array]:
        """r + γ Σ p V(s′) for each action, in blocks [actions, S] that fuse with what follows."""
        weights, successors = self.weights, self.successors
        if successors is None:
            # TF32, the default on recent GPUs, is percents off at high discounts.
            return [
                self.reward + self.discount * jnp.matmul(weights, values, precision="highest").T
            ]
        actions, outcomes, _ = successors.shape
        if actions * outcomes > _MAX_UNROLLED:
            return [self.reward + self.discount * (weights * take(values, successors)).sum(axis=1)]
        ahead = (
            sum(weights[a, k] * take(values, successors[a, k]) for k in range(outcomes))
            for a in range(actions)
        )
        return [(r + self.discount * v)[None] for r, v in zip(self.reward, ahead, strict=True)]

    def follow(self, policy: jax.Array, values: jax.Array) -> jax.Array:
        """[S] r + γ Σ p V(s′) under a `policy` of actions [S], or of their chances [S, A]."""
        if policy.ndim == 2:
            return (policy.T * jnp.concatenate(self.action_values(values))).sum(axis=0)
        if self.successors is None:
            return _pick(self.action_values(values)[0], policy)
        terms = _pick(self.weights, policy) * take(values, _pick(self.successors, policy))
        return _pick(self.reward, policy) + self.discount * terms.sum(axis=0)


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


def _pick(table: jax.Array, policy: jax.Array) -> jax.Array:
    """`table[policy[s], …, s]` for each state s."""
    index = jnp.broadcast_to(policy, (1, *table.shape[1:]))
    return jnp.take_along_axis(table, index, axis=0, mode="promise_in_bounds")[0]
