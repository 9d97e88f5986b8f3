"""One backup of all choices, from an MDP with options or from their precomputed model.

Both work on an estimate (V [S], U [O, S]), where U(o, s) is the value of being in s with the
option o running. Nested options have a U for each of their nodes. A model has folded U away, so
there it is empty.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.policies import offered_slots, policies_of
from jaxopts.core.options.questions import form_of
from jaxopts.core.pytrees import take
from jaxopts.planning.dynamics import Dynamics, onward_chances, within_range
from jaxopts.planning.nodes import Links
from jaxopts.planning.option_model import OptionModel, backup

Estimate = tuple[jax.Array, jax.Array]

_FEW_SLOTS = 16

_BATCH_STATES = 2**17
"""Options are backed up in batches of about this many states, which bounds the memory."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class BackupTraits:
    """What value iteration must know of a backup to bound its error.

    Attributes:
        modulus: a backup shrinks differences by at least this factor.
        least_mass: adding c to an estimate adds at least this share of c to its backup.
        largest_reward: the size of the largest expected reward.
        smallest_reward: that of the smallest but 0, which is the unit of the tolerance.
        cancellation: how much of the rewards' sizes cancels in an expected reward, at most.
        may_loiter: whether some choice goes on for certain at no cost, while others gain and lose.
        rounding: a backup's rounding error, relative to the largest value and reward.
        block: the sweeps between looks at the residual; a look costs as much as a sparse sweep.
    """

    modulus: jax.Array
    least_mass: jax.Array
    largest_reward: jax.Array
    smallest_reward: jax.Array
    cancellation: jax.Array
    may_loiter: jax.Array
    rounding: float = dataclasses.field(metadata={"static": True})
    block: int = dataclasses.field(default=4, metadata={"static": True})


class StepBackup:
    """Backs up through U(o, s) = r + γ Σ p · [(1 − β) U(o, s′) + β V(s′)], with no S × S array."""

    def __init__(self, mdp: MDP, options: OptionSet, ready: bool = False) -> None:
        self.mdp, self.menu = mdp, options.menu.T
        self.dynamics, self.starts = Dynamics.of(mdp, ready), mdp.start > 0
        policies, real = policies_of(mdp.available, options), mdp.rewards.dtype
        chances, own = policies.chances, policies.of_option
        self.policy = options.policy if chances is None else chances[own].astype(real)
        self.beta = policies.beta[own].astype(real)
        self.available = offered_slots(mdp, options).T
        self.zero = jnp.zeros(mdp.num_states, mdp.rewards.dtype), jnp.zeros_like(self.beta)

    def __call__(self, estimate: Estimate) -> tuple[list[jax.Array], jax.Array]:
        """Q in blocks [slots, S], whatever it is in unavailable slots, and the new U."""
        values, running = estimate
        blocks = self.dynamics.action_values(values)
        if len(running):
            on_arrival = (1 - self.beta) * running + self.beta * values[None]
            running = jax.lax.map(
                lambda option: self.dynamics.follow(*option),
                (self.policy, on_arrival),
                batch_size=min(len(running), max(1, _BATCH_STATES // len(values))),
            )
            running = within_range(running)
            return [*blocks, jnp.take_along_axis(running, self.menu, 0, mode="clip")], running
        return [*blocks, jnp.zeros(self.menu.shape, values.dtype)], running

    @property
    def reward(self) -> jax.Array:
        """[A, S] the expected reward of each action."""
        return self.dynamics.reward

    def paying(self, reward: jax.Array) -> "StepBackup":
        """The backup with other rewards."""
        other = copy.copy(self)
        other.dynamics = dataclasses.replace(self.dynamics, reward=reward)
        return other

    def following(self, policy: jax.Array) -> Callable[[Estimate], Estimate]:
        """The sweep of a policy [S], for a task without options."""
        own = self.dynamics.under(policy)
        return lambda old: (own.action_values(old[0])[0][0], old[1])

    def first_steps(self) -> tuple[jax.Array, jax.Array]:
        """[A, S] the rewards and discounted masses of the first slots, which need no backup."""
        return self.reward, self.mdp.discount * self.dynamics.masses

    def endings(self) -> jax.Array:
        """Each action's chance of ending the episode, shaped like `reward`."""
        return jnp.where(self.mdp.terminates, self.mdp.probabilities, 0).sum(-1).T

    def leaks(self) -> jax.Array:
        """Whether each action loses any mass at all, shaped like `reward`."""
        return (self.endings() > 0) | (self.mdp.discount < 1)

    def traits(self) -> BackupTraits:
        """The facts about this backup."""
        mdp, means, masses = self.mdp, self.dynamics.reward.T, self.dynamics.masses
        # XLA fuses this form of max(r, 0) into the sum, where it would first fill a table with 0.
        gains = (mdp.probabilities * (mdp.rewards + abs(mdp.rewards))).sum(axis=-1) / 2
        return BackupTraits(
            modulus=mdp.discount * jnp.maximum(1, masses.max()),
            least_mass=mdp.discount * masses.min(where=mdp.available.T, initial=1),
            largest_reward=abs(means).max(),
            smallest_reward=_smallest(means),
            cancellation=2 * jnp.minimum(gains, gains - means).max(where=mdp.available, initial=0),
            may_loiter=_may_loiter(self.dynamics.reward, mdp.discount * masses),
            rounding=_rounding(mdp.rewards.dtype, mdp.successors.shape[-1]),
            block=16 if self.dynamics.states_last else 5,
        )


class StackBackup(StepBackup):
    """Backs nested options up by one primitive step, through the value of each of their nodes."""

    def __init__(self, mdp: MDP, options: OptionSet, links: Links) -> None:
        super().__init__(mdp, options)
        self.links, self.depth = links, form_of(options).depth
        self.weights = mdp.discount * onward_chances(mdp)[*links.pairs[::-1]].T
        self.zero = self.zero[0], jnp.zeros_like(links.beta[mdp.num_states :])

    def __call__(self, estimate: Estimate) -> tuple[list[jax.Array], jax.Array]:
        """Q in blocks [slots, S], whatever it is in unavailable slots, and the new U."""
        links, nodes, values = self.links, self.links.nodes, estimate[0]
        old = jnp.concatenate(estimate)

        def pop(_: int, arriving: jax.Array) -> jax.Array:
            return (1 - links.beta) * old + links.beta * take(arriving, links.below)

        def call(_: int, new: jax.Array) -> jax.Array:
            called = links.chances[1] * take(new, nodes.calls[2])
            return within_range(acting.at[nodes.calls[0]].add(called))

        arriving = jax.lax.fori_loop(0, self.depth, pop, old)
        steps = self.reward[links.pairs] + (self.weights * take(arriving, links.ahead)).sum(axis=0)
        acting = jnp.zeros_like(old).at[nodes.acts[0]].add(links.chances[0] * steps)
        new = jax.lax.fori_loop(1, self.depth, call, within_range(acting))
        blocks = [*self.dynamics.action_values(values), take(new, nodes.entries.T)]
        return blocks, new[len(values) :]

    def traits(self) -> BackupTraits:
        """The facts about this backup, in which each level adds its own rounding."""
        traits = super().traits()
        return dataclasses.replace(traits, rounding=traits.rounding * self.depth, block=4)


class ModelBackup:
    """Backs up through an `OptionModel`."""

    def __init__(self, model: OptionModel) -> None:
        self.model, self.available = model, model.available.T
        values = jnp.zeros(len(model.reward), model.reward.dtype)
        self.zero, self.starts = (values, values[None][:0]), jnp.ones(len(values), bool)

    def __call__(self, estimate: Estimate) -> tuple[list[jax.Array], jax.Array]:
        """Q as one block [M, S], and the empty U."""
        return [backup(self.model, estimate[0]).T], estimate[1]

    @property
    def reward(self) -> jax.Array:
        """[S, M] the expected reward of each slot."""
        return self.model.reward

    def paying(self, reward: jax.Array) -> "ModelBackup":
        """The backup with other rewards."""
        return ModelBackup(dataclasses.replace(self.model, reward=reward))

    def first_steps(self) -> tuple[jax.Array, jax.Array]:
        """[M, S] the rewards and discounted masses of all slots."""
        return self.reward.T, self.model.transition.sum(axis=-1).T

    def endings(self) -> jax.Array:
        """Each slot's chance of ending the episode at γ = 1, shaped like `reward`."""
        missing = 1 - self.model.transition.sum(axis=-1)
        return jnp.where(missing**2 > jnp.finfo(missing.dtype).eps, missing, 0)

    def leaks(self) -> jax.Array:
        """Whether each slot loses more mass than rounding its row can, shaped like `reward`."""
        return self.model.transition.sum(axis=-1) < 1 - 4 * jnp.finfo(self.reward.dtype).eps

    def traits(self) -> BackupTraits:
        """The facts about this backup."""
        reward, masses = self.model.reward, self.model.transition.sum(axis=-1)
        rounding = _rounding(reward.dtype, len(reward))
        return BackupTraits(
            # The allowance covers rounding in the sum, so that γ = 1 can't pass for less.
            modulus=masses.max() * (1 + rounding),
            least_mass=masses.min(where=self.model.available, initial=1),
            largest_reward=jnp.where(jnp.isfinite(reward), abs(reward), 0).max(),
            smallest_reward=_smallest(reward),
            cancellation=jnp.zeros((), reward.dtype),
            may_loiter=_may_loiter(reward, masses),
            rounding=rounding,
        )


Backup = StepBackup | ModelBackup


def highest(q: jax.Array) -> jax.Array:
    """[S] the maximum of q [M, S]. Over a few slots it is unrolled, and fuses with their backup."""
    return functools.reduce(jnp.maximum, jnp.unstack(q)) if len(q) <= _FEW_SLOTS else q.max(axis=0)


def first_highest(q: jax.Array) -> jax.Array:
    """[S] the argmax of q [M, S], several times as fast as XLA's."""
    slots = jnp.arange(len(q), dtype=jnp.int32)[:, None]
    return -highest(jnp.where(q < highest(q)[None], -len(q), -slots))


def _smallest(rewards: jax.Array) -> jax.Array:
    return jnp.where(abs(rewards) > 0, abs(rewards), jnp.inf).min()


def _may_loiter(reward: jax.Array, masses: jax.Array) -> jax.Array:
    return ((reward == 0) & (masses > 1 - 1e-5)).any() & (reward > 0).any() & (reward < 0).any()


def _rounding(dtype: jnp.dtype, terms: int) -> float:
    """The relative error of a weighted sum, and of its inputs' own rounding.

    Up to 16 terms it is the worst case. Past that, errors are taken to grow with the square root
    of their number (Higham and Mary 2019), with a factor of 4 to spare.
    """
    return (min(terms, 4 * math.sqrt(terms)) + 8) * float(jnp.finfo(dtype).eps) / 2
