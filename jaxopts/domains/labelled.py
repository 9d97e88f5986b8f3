"""Worlds whose states are any hashable values, which a user's function leads to."""

import array
import collections
import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.checks import check_count, check_scalar, naming
from jaxopts.core.mdp import MDP
from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import DISCOUNT, check_size
from jaxopts.domains.labels import Labels, cells_of, listed, shown, start_chances
from jaxopts.domains.outcomes import Outcomes, OutcomeTable

StartLabels = Iterable[Hashable] | Mapping[Any, float]
Cell = Callable[[Any], tuple[int, int] | None]

_LARGE_PART, _LARGE_PARTS = 2**12, 2**28  # bytes


def from_function(
    outcomes: Outcomes,
    starts: StartLabels,
    actions: Sequence[object],
    *,
    goals: Iterable[Hashable] = (),
    goal_reward: ArrayLike | None = None,
    discount: ArrayLike = DISCOUNT,
    cell: Cell | None = None,
    max_states: int = 100_000,
) -> Domain:
    """The world of all states that a function leads to, which become its `labels`. Host only.

    States are numbered as a breadth-first search from the starts meets them. One that is entered
    only by terminating is never passed to the function, and has no action. One that
    is entered without terminating and has no action is a dead end, as in `MDP`.

    Args:
        outcomes: `outcomes(state, action)` returns or yields tuples (probability, next state,
            reward, terminated), or none if the action is unavailable. States must be hashable.
        starts: the first states, which are equally likely; or a mapping to their probabilities.
        actions: the values that `outcomes` gets as actions. Action a of the MDP is `actions[a]`.
        goals: the states that serve as goals. `task()` has all at once, and a sweep takes each.
        goal_reward: what the step into a goal pays; by default, what `outcomes` says.
        discount: the tasks' default γ.
        cell: `cell(state)` gives the row and column in which to draw a state, or None for nowhere.
        max_states: the search refuses a world with more states, so an endless one is soon stopped.
    """
    check_count("max_states", max_states)
    if goal_reward is not None:
        check_scalar("goal_reward", goal_reward)
    check_scalar("discount", discount, 0, 1)
    if isinstance(starts, set | frozenset):
        raise ValueError("starts must be a list, since a set would number the states at random")
    table, search, goals = (
        OutcomeTable(outcomes, actions),
        _Search(max_states),
        listed("goals", goals),
    )
    firsts, chances = start_chances(starts)
    with naming("starts"):
        first_states = [search.meet(label, terminated=False) for label in firsts]
    successors = array.array("i")
    while search.waiting:
        table.add(*search.waiting.popleft(), lambda *end: successors.append(search.meet(*end)))
        table.check_size(len(search.states))
    labels, column = Labels(search.states), np.asarray(successors)[:, None]
    tables = table.tables(len(labels), column, np.ones(column.shape))
    start = np.bincount(first_states, chances, len(labels))
    dynamics = MDP(**tables, start=start, discount=discount)
    return marked(Domain(dynamics=dynamics, goal_reward=goal_reward), labels, goals, cell)


class _Search:
    """Numbers the states as they are met, and queues those from which an episode can go on."""

    def __init__(self, max_states: int) -> None:
        self.states: dict[Hashable, int] = {}
        self.waiting: collections.deque[tuple[int, Hashable]] = collections.deque()
        self._queued: set[int] = set()
        self._large_parts: set[int] = set()
        self._max_states, self._bytes = max_states, 0

    def meet(self, label: Hashable, terminated: bool) -> int:
        try:
            state = self.states.setdefault(label, len(self.states))
        except TypeError:
            raise ValueError(
                f"a state must be hashable, as a tuple is, not {shown(label)}"
            ) from None
        if state >= self._max_states:
            raise ValueError(
                f"{shown(label)} is past the limit of {self._max_states:,} states; if the world "
                "is not endless, raise max_states"
            )
        if not terminated and state not in self._queued:
            self._queued.add(state)
            self.waiting.append((state, label))
            self._weigh(label)
        return state

    def _weigh(self, label: Hashable) -> None:
        """A state that holds its own history would fill the memory long before `max_states`."""
        for part in (label, *label) if isinstance(label, tuple) else (label,):
            if (size := sys.getsizeof(part)) > _LARGE_PART and id(part) not in self._large_parts:
                self._large_parts.add(id(part))
                self._bytes += size
        if self._bytes > max(_LARGE_PARTS, _LARGE_PART * self._max_states // 2):
            raise ValueError(
                f"{len(self.states):,} states already take {self._bytes >> 20} MiB; if they don't "
                "grow without end, raise max_states"
            )


def marked(
    world: Domain, labels: Labels, goals: list[Hashable] | None, cell: Cell | None
) -> Domain:
    """A world with its labels, and with any goals and cells that were given in their terms."""
    changes: dict[str, Any] = {"labels": labels}
    if goals is not None:
        with naming("goals"):
            states = [*dict.fromkeys(map(labels.state_of, goals))]
        changes |= {"goals": states, "default_goal": states or None}
    if cell is not None:
        cells = cells_of(labels, cell)
        rows, cols = (cells.max(axis=0) + 1).tolist()
        check_size(rows, cols)
        changes |= {"cells": cells, "shape": (rows, cols)}
    return dataclasses.replace(world, **changes)
