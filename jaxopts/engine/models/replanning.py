"""Planning on an agent's samples, by backing up only the states that a change has reached.

A state waits in a queue once its samples have changed, or the value of a state that it leads to.
So a plan costs as much as it changes, however large the world is. The indices here are unsigned,
which spares each look-up the test for a negative one.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.options import EMPTY
from jaxopts.core.types import Flag, Scalar
from jaxopts.engine.models.tally import UNAVAILABLE, Tally, is_in_use, summed_values
from jaxopts.engine.rows import state_value

_MAX_SWEEPS = 100_000
_END, _UNLINKED = np.uint32(2**32 - 1), np.uint32(2**32 - 2)


class Queue(NamedTuple):
    """The states in a ring from its place `first` up to `last`, and which they are [S]."""

    ring: jax.Array
    holds: jax.Array
    first: jax.Array
    last: jax.Array

    @classmethod
    def of_all(cls, states: int, wanted: bool = True) -> "Queue":
        """Every state if they are `wanted`, or else none."""
        ring = jnp.arange(1 << states.bit_length(), dtype=jnp.uint32)
        return cls(ring, jnp.full(states, wanted), jnp.uint32(0), jnp.uint32(wanted * states))

    def state_at(self, place: jax.Array) -> jax.Array:
        """The state at a place, which counts on past the end of the ring."""
        return self.ring[place % len(self.ring)]

    def push(self, state: jax.Array, wanted: Flag = True) -> "Queue":
        """With a state at its end, unless it has that state already."""
        held = self.holds[state]
        return self._replace(
            ring=self.ring.at[self.last % len(self.ring)].set(state.astype(jnp.uint32)),
            holds=self.holds.at[state].set(held | wanted),
            last=self.last + (wanted & ~held).astype(jnp.uint32),
        )

    def pop(self) -> tuple[jax.Array, "Queue"]:
        """The first state, and the rest."""
        state = self.state_at(self.first)
        return state, self._replace(holds=self.holds.at[state].set(False), first=self.first + 1)


class Links(NamedTuple):
    """For each state, a list of the states that lead to it, as places of a tally.

    Attributes:
        first: [S] the first place on each list.
        next: [B · S · M · n] the one after each place.
    """

    first: jax.Array
    next: jax.Array

    @classmethod
    def none(cls, tally: Tally) -> "Links":
        """Lists that are all empty."""
        return cls(jnp.full(len(tally._counts), _END), jnp.full(tally._ends.size, _UNLINKED))

    def with_states(self, tally: Tally, queue: Queue) -> "Links":
        """With the places that the states in a queue have taken since they were last linked."""
        ends, count = tally._ends.ravel(), math.prod(tally._ends.shape[2:])

        def is_new(end: jax.Array, after: jax.Array) -> jax.Array:
            return (end != EMPTY) & (after == _UNLINKED)

        def link(place: jax.Array, links: Links) -> Links:
            end = ends[place]
            first, joins = links.first[end], is_new(end, links.next[place])
            is_listed = (first != _END) & (_owner(tally, first) == _owner(tally, place))
            return Links(
                links.first.at[end].set(jnp.where(joins & ~is_listed, place, first)),
                links.next.at[place].set(jnp.where(joins, first, links.next[place])),
            )

        def of_state(place: jax.Array, links: Links) -> Links:
            state = queue.state_at(place)

            def of_block(carry: tuple[jax.Array, Links]) -> tuple[jax.Array, Links]:
                start = (carry[0] * len(self.first) + state) * count
                own = (jax.lax.dynamic_slice(x, [start], [count]) for x in (ends, carry[1].next))
                end = start + jnp.where(is_new(*own).any(), np.uint32(count), 0)
                return carry[0] + 1, jax.lax.fori_loop(start, end, link, carry[1])

            def has_more(carry: tuple[jax.Array, Links]) -> jax.Array:
                return is_in_use(tally, carry[0], (state,))

            return jax.lax.while_loop(has_more, of_block, (jnp.uint32(0), links))[1]

        return jax.lax.fori_loop(queue.first, queue.last, of_state, self)


class Solution(NamedTuple):
    """Q [S, M], and the values [S] of which it is a backup."""

    q: jax.Array
    values: jax.Array


def settled(
    tally: Tally,
    links: Links,
    queue: Queue,
    start: Solution,
    known: jax.Array,
    rewards: Scalar,
    ceiling: Scalar,
    tolerance: Scalar,
) -> Solution:
    """Backs up the states in a queue, and then those that lead to any whose value has changed.

    The `known` pairs have their samples' end states and summed `rewards`, and the others are worth
    the `ceiling`. A value stays as it is if it would change by no more than rounding, or than the
    share `tolerance` of its size. Past γ = 0.9 that share shrinks with 1 − γ, since the error that
    a change leaves grows.
    """
    real = start.q.dtype
    shares = jnp.where(known, 1 / tally._counts.clip(1).astype(real), 0)
    gains = jnp.where(known, shares * rewards, ceiling)
    gains = jnp.where(tally._counts == UNAVAILABLE, -jnp.inf, gains)
    share = tolerance * jnp.minimum(1, 10 * (1 - tally._discount))
    share = jnp.maximum(share, 4 * jnp.finfo(real).eps)

    def wake(carry: tuple[jax.Array, Queue]) -> tuple[jax.Array, Queue]:
        return links.next[carry[0]], carry[1].push(_owner(tally, carry[0]))

    def back_up(carry: tuple[Solution, Queue]) -> tuple[Solution, Queue]:
        (q, values), (state, queue) = carry[0], carry[1].pop()
        row = gains[state] + shares[state] * summed_values(tally, (state,), values)
        value, old = state_value(row), values[state]
        moves = abs(value - old) > share * abs(value)
        first = jnp.where(moves, links.first[state], _END), queue
        values = values.at[state].set(jnp.where(moves, value, old))
        solution = Solution(q.at[state].set(row), values)
        return solution, jax.lax.while_loop(lambda carry: carry[0] != _END, wake, first)[1]

    def unfinished(carry: tuple[Solution, Queue]) -> jax.Array:
        most = np.uint32(min(_MAX_SWEEPS * len(start.q), 2**31))
        return (carry[1].first != carry[1].last) & (carry[1].first - queue.first < most)

    return jax.lax.while_loop(unfinished, back_up, (start, queue))[0]


def _owner(tally: Tally, place: jax.Array) -> jax.Array:
    """The state whose place it is."""
    return place // math.prod(tally._ends.shape[2:]) % len(tally._counts)
