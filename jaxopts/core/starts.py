"""Draws an episode's first state, from tables that tasks with different goals share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.core import streams
from jaxopts.core.goal import Goal
from jaxopts.core.lockstep import unless_idle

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
        states, even = jnp.arange(len(start), dtype=jnp.int32), is_even(start)
        shares = jnp.where(even, 1, jnp.maximum(jnp.round(start * _WHOLE).astype(jnp.int32), 1))
        below = jnp.pad(jnp.cumsum(jnp.where(start > 0, shares, 0), dtype=jnp.int32), (1, 0))
        places = jnp.where(start > 0, below[:-1], len(start))
        gap_start = below[jnp.maximum(goal.number - 1, 0)]
        gap = below[goal.number] - gap_start
        anywhere = gap == below[-1]
        gap = jnp.where(anywhere, int(len(start) > 1), gap)
        return cls(
            below=below,
            even=even,
            ranked=jnp.zeros_like(states).at[places].set(states, mode="drop"),
            anywhere=anywhere,
            choices=jnp.where(anywhere, len(start), below[-1]) - gap,
            gap_start=jnp.where(anywhere, goal.number - 1, gap_start),
            gap=gap,
        )

    def draw(self, bits: jax.Array, wanted: Any = True) -> jax.Array:
        """A first state, from 32 random bits. Unless it is `wanted`, it may be any state."""
        number = streams.below(bits, self.choices)
        number += jnp.where(number >= self.gap_start, self.gap, 0)
        searching = ~(self.even | self.anywhere)

        def searched(state: jax.Array) -> jax.Array:
            owner = jnp.searchsorted(self.below[1:], number, "right", method="scan_unrolled")
            return jnp.where(searching, owner.astype(jnp.int32), state)

        ranked = jnp.where(self.anywhere, number, self.ranked[number])
        return unless_idle(searched, searching & wanted, ranked)


def is_even(start: Any) -> Any:
    """Whether all possible starts are equally likely."""
    return ((start == 0) | (start == start.max())).all()
