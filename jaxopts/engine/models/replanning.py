"""Planning on an agent's samples, by sweeping only the states that a change has reached.

Those are the states with new samples, and any that lead to a state whose value has moved. The
indices here are unsigned, which spares each look-up the test for a negative one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.options import EMPTY
from jaxopts.core.pytrees import selected
from jaxopts.core.types import Flag, Scalar
from jaxopts.engine.models.tally import UNAVAILABLE, Pair, Tally, is_in_use, summed_value

T = TypeVar("T")

_MAX_ROUNDS, _MAX_EVALUATIONS = 100_000, 32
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
        first = jnp.uint32(len(ring))
        return cls(ring, jnp.full(states, wanted), first, first + wanted * states)

    def state_at(self, place: jax.Array) -> jax.Array:
        """The state at a place, which counts on past the end of the ring."""
        return self.ring[place % len(self.ring)]

    def push(self, state: jax.Array, wanted: Flag = True, in_front: bool = False) -> "Queue":
        """With a state at one of its ends, unless it has that state already."""
        held, place = self.holds[state], self.first - 1 if in_front else self.last
        ring = self.ring.at[place % len(self.ring)].set(state.astype(jnp.uint32))
        added = (wanted & ~held).astype(jnp.uint32)
        ends = (self.first - added, self.last) if in_front else (self.first, self.last + added)
        return Queue(ring, self.holds.at[state].set(held | wanted), *ends)

    def fold(self, function: Callable[[jax.Array, T], T], carry: T) -> T:
        """The `carry` after `function(state, carry)` for each of its states in turn."""
        return jax.lax.fori_loop(
            self.first, self.last, lambda place, x: function(self.state_at(place), x), carry
        )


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

        def of_state(state: jax.Array, links: Links) -> Links:
            def of_block(carry: tuple[jax.Array, Links]) -> tuple[jax.Array, Links]:
                start = (carry[0] * len(self.first) + state) * count
                own = (jax.lax.dynamic_slice(x, [start], [count]) for x in (ends, carry[1].next))
                end = start + jnp.where(is_new(*own).any(), np.uint32(count), 0)
                return carry[0] + 1, jax.lax.fori_loop(start, end, link, carry[1])

            def has_more(carry: tuple[jax.Array, Links]) -> jax.Array:
                return is_in_use(tally, carry[0], (state,))

            return jax.lax.while_loop(has_more, of_block, (jnp.uint32(0), links))[1]

        return queue.fold(of_state, self)


class Solution(NamedTuple):
    """Q [S, M], the values [S] of which it is a backup, and each state's first best slot [S]."""

    q: jax.Array
    values: jax.Array
    slots: jax.Array


class OptimisticModel(NamedTuple):
    """A tally's `known` pairs, their summed `rewards`, and the others' `ceiling`: all [S, M]."""

    tally: Tally
    known: jax.Array
    rewards: jax.Array
    ceiling: jax.Array

    def backup(self, pair: Pair, values: jax.Array) -> jax.Array:
        """Q(s, o) = R(s, o) + Σ P(s, o, s′) V(s′)."""
        count = self.tally._counts[pair]

        def estimate() -> jax.Array:
            total = self.rewards[pair] + summed_value(self.tally, pair, values)
            return total * (1 / count.astype(total.dtype))  # the division needn't wait for V

        def guess() -> jax.Array:
            ceiling = self.ceiling[pair].astype(values.dtype)
            return jnp.where(count == UNAVAILABLE, -jnp.inf, ceiling)

        return jax.lax.cond(self.known[pair] & (count != UNAVAILABLE), estimate, guess)

    def improved(self, state: jax.Array, solution: Solution) -> tuple[Solution, jax.Array]:
        """With a state's row backed up, and its best slot. Also gives that slot's value."""
        q, values, slots = solution

        def try_slot(slot: jax.Array, carry: tuple) -> tuple:
            (q, best, most), value = carry, self.backup((state, slot), values)
            best, most = selected(value > most, (slot, value), (best, most))
            return q.at[state, slot].set(value, mode="clip"), best, most

        first, width = np.uint32(0), np.uint32(q.shape[1])
        q, best, most = jax.lax.fori_loop(first, width, try_slot, (q, first, -jnp.inf))
        return Solution(q, values, slots.at[state].set(best)), most

    def evaluated(self, state: jax.Array, solution: Solution) -> Solution:
        """With a state's value backed up from its best slot alone."""
        value = self.backup((state, solution.slots[state]), solution.values)
        return solution._replace(values=solution.values.at[state].set(value))


class _Sweep(NamedTuple):
    solution: Solution
    reached: Queue  # the states to sweep
    moved: Queue  # those whose values have changed, and whose links have been followed
    place: jax.Array  # how far among the reached states it has come
    is_settled: jax.Array


def settled(
    problem: OptimisticModel, links: Links, queue: Queue, start: Solution, tolerance: Scalar
) -> tuple[Solution, Queue]:
    """Solves again from the states in a queue. Also gives all the states that this has reached.

    It is modified policy iteration in place: between the sweeps of full backups come ever more that
    read only the best slots. It stops once a full sweep changes no value by more than rounding, or
    than the share `tolerance` of its size. Past γ = 0.9 that share shrinks with 1 − γ, since the
    error that a change leaves grows.
    """
    share = tolerance * jnp.minimum(1, 10 * (1 - problem.tally._discount))
    share = jnp.maximum(share, 4 * jnp.finfo(start.q.dtype).eps)

    def wake(carry: tuple[jax.Array, Queue]) -> tuple[jax.Array, Queue]:
        return links.next[carry[0]], carry[1].push(_owner(problem.tally, carry[0]))

    def improve(sweep: _Sweep) -> _Sweep:
        solution, reached, moved, place, is_settled = sweep
        state = reached.state_at(place)
        (q, values, slots), value = problem.improved(state, solution)
        change, allowed = abs(value - values[state]), share * abs(value)
        moves = change > allowed / 4  # or many that were just short of it would need another sweep
        first = jnp.where(moves & ~moved.holds[state], links.first[state], _END)
        _, reached = jax.lax.while_loop(lambda carry: carry[0] != _END, wake, (first, reached))
        solution = Solution(q, values.at[state].set(jnp.where(moves, value, values[state])), slots)
        is_settled &= ~(change > allowed)  # which holds too at the −inf of a state with no choice
        return _Sweep(solution, reached, moved.push(state, moves), place + 1, is_settled)

    def one_round(carry: tuple[_Sweep, jax.Array]) -> tuple[_Sweep, jax.Array]:
        (solution, reached, moved, *_), rounds = carry
        turns, evaluated = jnp.minimum(rounds + 2, _MAX_EVALUATIONS), problem.evaluated
        solution = jax.lax.fori_loop(0, turns, lambda _, x: moved.fold(evaluated, x), solution)
        sweep = _Sweep(solution, reached, moved, queue.first, jnp.bool_(True))
        return jax.lax.while_loop(lambda x: x.place != x.reached.last, improve, sweep), rounds + 1

    def unfinished(carry: tuple[_Sweep, jax.Array]) -> jax.Array:
        return ~carry[0].is_settled & (carry[1] < _MAX_ROUNDS)

    none = Queue.of_all(len(start.q), wanted=False)
    first = _Sweep(start, queue, none, queue.first, jnp.bool_(False))
    last, _ = jax.lax.while_loop(unfinished, one_round, (first, jnp.int32(0)))
    return last.solution, last.reached


def _owner(tally: Tally, place: jax.Array) -> jax.Array:
    """The state whose place it is."""
    return place // math.prod(tally._ends.shape[2:]) % len(tally._counts)
