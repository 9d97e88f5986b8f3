"""What a goal changes in a task: its rewards, where its episodes end, and where they start."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Goal(NamedTuple):
    """One goal beside tables that don't show it, so that tasks with other goals can share them.

    Attributes:
        number: [] 1 + the goal's state. It is 0 if there is none, or the tables show it already.
        reward: [] what the step into it pays. If that is NaN, so is every reward.
        replaces: [] whether that is in place of the step's own reward, or on top of it.
    """

    number: jax.Array
    reward: jax.Array
    replaces: jax.Array

    def is_at(self, states: jax.Array) -> jax.Array:
        """Whether each of some states is the goal."""
        return states + 1 == self.number


def outcome_with_goals(
    leaves: jax.Array, enters: jax.Array, goal: Goal, reward: jax.Array, ends: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A step's reward and whether it ends the episode, given whether it leaves or enters a goal."""
    reward = jnp.where(enters, goal.reward + jnp.where(goal.replaces, 0, reward), reward)
    reward = jnp.where(jnp.isnan(goal.reward), jnp.nan, jnp.where(leaves, 0, reward))
    return reward, ends | enters | leaves


@jax.jit
def tables_with_goals(
    is_goal: jax.Array,
    goal: Goal,
    successors: jax.Array,
    rewards: jax.Array,
    terminates: jax.Array,
    start: jax.Array,
) -> dict[str, jax.Array]:
    """The three tables that the goals in the mask `is_goal` [S] change. All may have batch axes."""

    def one(is_goal: jax.Array, *arrays: jax.Array) -> tuple:
        *goal, successors, rewards, terminates, start = arrays
        leaves, enters = is_goal[:, None, None], is_goal[successors]
        rest = jnp.where(is_goal, 0, start)
        rest = jnp.where(rest.any(), rest, (~is_goal | is_goal.all()).astype(start.dtype))
        start = jnp.where(is_goal.any(), rest / _pairwise_sum(rest), start)
        return *outcome_with_goals(leaves, enters, Goal(*goal), rewards, terminates), start

    shapes = "(s),(),(),(),(s,a,k),(s,a,k),(s,a,k),(s)->(s,a,k),(s,a,k),(s)"
    tables = jnp.vectorize(one, signature=shapes)
    with jax.numpy_rank_promotion("allow"):
        results = tables(is_goal, *goal, successors, rewards, terminates, start)
    return dict(zip(("rewards", "terminates", "start"), results, strict=True))


def _pairwise_sum(values: jax.Array) -> jax.Array:
    """A sum in a fixed order: `values.sum()` rounds differently in batches of different sizes."""
    values = jnp.pad(values, (0, (1 << (len(values) - 1).bit_length()) - len(values)))
    while len(values) > 1:
        values = jnp.add(*jnp.split(values, 2))
    return values[0]
