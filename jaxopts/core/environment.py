"""An episode's first state and one step of an MDP, drawn from tables that all goals share."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.compiler.primitive import compiled
from jaxopts.core import streams
from jaxopts.core.lockstep import unless_idle
from jaxopts.core.mdp import MDP, split_goal
from jaxopts.core.streams import alias_draw, alias_table
from jaxopts.core.tables import Goal, outcome_with_goals

_WHOLE = 2.0**30


class Starts(NamedTuple):
    """Each start owns a stretch of whole numbers. A draw is a number outside the goal's stretch.

    Attributes:
        below: [S + 1] where each state's stretch begins, and then where the last ends.
        even: [] whether all starts are equally likely. Then each owns one number.
        ranked: [S] the state that owns each number, if so.
        anywhere: [] whether the goal is the only start, so that any other state will do.
        choices: [] how many numbers can be drawn.
        gap_start: [] where the goal's stretch begins.
        gap: [] its length.
    """

    below: jax.Array
    even: jax.Array
    ranked: jax.Array
    anywhere: jax.Array
    choices: jax.Array
    gap_start: jax.Array
    gap: jax.Array

    @classmethod
    def of(cls, start: jax.Array, goal: Goal) -> "Starts":
        """The tables for a distribution [S], less any goal."""
        below, even, ranked = compiled(_stretches, jax.lax.stop_gradient(start))
        return cls(below, even, ranked, *compiled(_gap, below, goal.number))

    def draw(self, bits: jax.Array, wanted: Any = True) -> jax.Array:
        """A first state, from 32 random bits. Unless it is `wanted`, it may be any state."""
        return unless_idle(lambda _: self._draw(bits, wanted), jnp.asarray(wanted), jnp.int32(0))

    def _draw(self, bits: jax.Array, wanted: Any) -> jax.Array:
        number = streams.below(bits, self.choices)
        number += jnp.where(number >= self.gap_start, self.gap, 0)
        searching = ~(self.even | self.anywhere)

        def searched(state: jax.Array) -> jax.Array:
            owner = jnp.searchsorted(self.below, number, "right", method="scan_unrolled") - 1
            return jnp.where(searching, owner.astype(jnp.int32), state)

        ranked = jnp.where(self.anywhere, number, self.ranked[number])
        return unless_idle(searched, searching & wanted, ranked)


def _stretches(start: jax.Array) -> tuple[jax.Array, ...]:
    """The fields that all goals share: `below`, `even` and `ranked`."""
    states, even = jnp.arange(len(start), dtype=jnp.int32), is_even(start)
    shares = jnp.where(even, 1, jnp.maximum(jnp.round(start * _WHOLE).astype(jnp.int32), 1))
    below = jnp.pad(jnp.cumsum(jnp.where(start > 0, shares, 0), dtype=jnp.int32), (1, 0))
    places = jnp.where(start > 0, below[:-1], len(start))
    return below, even, jnp.zeros_like(states).at[places].set(states, mode="drop")


def _gap(below: jax.Array, number: jax.Array) -> tuple[jax.Array, ...]:
    """The other fields, for the goal with a `number`."""
    states, start = len(below) - 1, below[jnp.maximum(number - 1, 0)]
    anywhere = below[number] - start == below[-1]
    gap = jnp.where(anywhere, int(states > 1), below[number] - start)
    choices = jnp.where(anywhere, states, below[-1]) - gap
    return anywhere, choices, jnp.where(anywhere, number - 1, start), gap


def is_even(start: Any) -> Any:
    """Whether all possible starts are equally likely."""
    return ((start == 0) | (start == start.max())).all()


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
    varies = jnp.logical_or(_by_state(*tables).varies, True)  # which keeps its batch axes
    return ByState(*tables, varies), ByState(*tangents, np.zeros((), jax.dtypes.float0))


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
