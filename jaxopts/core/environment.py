"""One step of an MDP, by sampling."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.compiler.primitive import compiled
from jaxopts.core.alias import alias_draw, alias_table
from jaxopts.core.goal import Goal, outcome_with_goals
from jaxopts.core.mdp import MDP, split_goal
from jaxopts.core.starts import Starts


class ByState(NamedTuple):
    """A table [S, …]. If it is the same in every state, as on most maps, only one row is read.

    On a large map that keeps it in the cache.
    """

    table: jax.Array
    varies: ArrayLike

    def row(self, state: jax.Array) -> jax.Array:
        """The row to read for a state."""
        return jnp.where(self.varies, state, 0)


@jax.custom_jvp
def _by_state(table: jax.Array) -> ByState:
    return ByState(table, (table != table[:1]).any())


@_by_state.defjvp
def _(tables: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[ByState, ByState]:
    """Equal rewards still have derivatives of their own, so then every row is read."""
    return ByState(*tables, jnp.bool_(True)), ByState(*tangents, np.zeros((), jax.dtypes.float0))


class Environment(NamedTuple):
    """An MDP's sampling tables, which are built once, before the loop.

    They leave out the goal, so that runs with different goals share them.

    Attributes:
        outcomes: [S, A, buckets] the alias table of each pair.
        arrivals: [S, A, K] twice the successor, plus 1 if the outcome ends the episode.
        rewards: [S, A, K] the mean rewards.
        goal: the goal, if any.
        starts: what draws the first state of an episode.
    """

    outcomes: ByState
    arrivals: jax.Array
    rewards: ByState
    goal: Goal
    starts: Starts

    @classmethod
    def of(cls, task: MDP) -> "Environment":
        """The tables of a task."""
        mdp, goal = split_goal(task)
        of_each_pair = jax.vmap(jax.vmap(functools.partial(compiled, alias_table)))
        outcomes = of_each_pair(jax.lax.stop_gradient(mdp.probabilities))
        return cls(
            outcomes=_by_state(outcomes),
            arrivals=2 * mdp.successors + mdp.terminates.astype(jnp.int32),
            rewards=_by_state(mdp.rewards),
            goal=goal,
            starts=Starts.of(mdp.start, goal),
        )

    def step(
        self, state: jax.Array, action: jax.Array, bits: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Draws an outcome: the next state, the mean reward and whether the episode ends."""
        outcome = alias_draw(self.outcomes.table, (self.outcomes.row(state), action), bits)
        entry = self.arrivals[state, action, outcome]
        reward = self.rewards.table[self.rewards.row(state), action, outcome]
        arrival, ends = entry >> 1, entry & 1 == 1
        leaves, enters = self.goal.is_at(state), self.goal.is_at(arrival)
        return arrival, *outcome_with_goals(leaves, enters, self.goal, reward, ends)
