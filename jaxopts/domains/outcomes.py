"""Calls a user's function `outcomes(state, action)`, checks what it gives, and tabulates it."""

import array
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sized
from typing import Any

import numpy as np

from jaxopts.core.mdp import SUM_TOLERANCE
from jaxopts.core.types import Array, Table
from jaxopts.domains.labels import listed, shown

Outcome = tuple[float, Any, float, bool]
Outcomes = Callable[[Any, Any], Iterable[Outcome] | None]

_MAX_IN_ALL = 2**26
_MAX_OUTCOMES = 2**16
_FORM = "(probability, next state, reward, terminated)"
_REAL = (float, int, numbers.Real, np.bool_)  # the plain types are much the quickest to check
_LARGEST = float(np.finfo(np.float32).max)


class OutcomeTable:
    """The outcomes so far. They lie in flat arrays until S and K are known.

    Attributes:
        actions: the values that the function gets as actions.
        widest: the most outcomes of any pair so far.
    """

    def __init__(self, outcomes: Outcomes, actions: Any) -> None:
        if not callable(outcomes):
            raise ValueError(f"outcomes must be a function, not {shown(outcomes)}")
        if isinstance(actions, set | frozenset) or not isinstance(actions, Sized):
            raise ValueError(
                f"actions must be a list, which gives their order, not {shown(actions)}"
            )
        if not len(actions):
            raise ValueError("actions is empty")
        self.actions, self.widest, self._outcomes = listed("actions", actions), 1, outcomes
        self._places, self._numbers = array.array("i"), array.array("d")

    def add(self, state: int, label: object, locate: Callable[[Any, bool], None]) -> None:
        """Asks for the outcomes of all actions in a state.

        `locate(next_state, terminated)` is called for each that can happen, and may refuse it.
        """
        for number, action in enumerate(self.actions):
            try:
                outcomes = _checked(_called(self._outcomes, label, action))
                for k, (chance, successor, reward, terminated) in enumerate(outcomes):
                    locate(successor, terminated)
                    self._places.extend((state, number, k))
                    self._numbers.extend((chance, reward, bool(terminated)))
            except ValueError as error:
                place = f"state {shown(label)}, action {shown(action)}"
                raise ValueError(f"{place}: {error}") from error.__cause__
            self.widest = max(self.widest, len(outcomes))

    def check_size(self, states: int, corners: int = 1) -> None:
        """Refuses tables that would be too large, if each outcome is spread over some `corners`."""
        if states * len(self.actions) * self.widest * corners > _MAX_IN_ALL:
            raise ValueError(
                f"{states:,} states with {len(self.actions):,} actions of up to "
                f"{self.widest * corners:,} outcomes are past the limit of {_MAX_IN_ALL:,} in all"
            )

    def tables(self, states: int, successors: Array, weights: Array) -> dict[str, Table]:
        """The arguments of `MDP`, where the n-th outcome is spread over `successors` [N, C]."""
        if not self._places:
            raise ValueError(f"no state has an action: outcomes must return or yield {_FORM}")
        places = tuple(np.asarray(self._places).reshape(-1, 3).T)
        chances, rewards, ends = np.asarray(self._numbers).reshape(-1, 3).T[..., None]
        shape = states, len(self.actions), self.widest, successors.shape[1]

        def table(values: Array, blank: Table) -> np.ndarray:
            whole = np.full(shape, blank)
            whole[places] = values
            return whole.reshape(*shape[:2], -1)

        probabilities = table(chances * weights, 0.0)
        return {
            "successors": table(successors, np.arange(states, dtype=np.int32).reshape(-1, 1, 1, 1)),
            "probabilities": probabilities,
            "rewards": table(rewards, 0.0),
            "terminates": table(ends, False),
            "available": probabilities.any(axis=-1),
        }


def _called(outcomes: Outcomes, label: object, action: object) -> list[Any]:
    try:
        given: Any = outcomes(label, action)
        if isinstance(given, Iterable):
            return [*itertools.islice(given, _MAX_OUTCOMES + 1)]
    except Exception as error:
        raise ValueError(f"outcomes raised {type(error).__name__}: {error}") from error
    return [] if given is None else [given]


def _checked(outcomes: list[Any]) -> list[Outcome]:
    """Those of an action's outcomes that can happen."""
    if len(outcomes) > _MAX_OUTCOMES:
        raise ValueError(f"its outcomes are past the limit of {_MAX_OUTCOMES:,}")
    for outcome in outcomes:
        if not (isinstance(outcome, tuple | list) and len(outcome) == 4):
            raise ValueError(f"outcomes must give a list of {_FORM}, but one is {shown(outcome)}")
        chance, _, reward, terminated = outcome
        if not (_is_number(chance) and chance >= 0):
            raise ValueError(f"{shown(chance)} is not a probability")
        if not (_is_number(reward) and abs(float(reward)) <= _LARGEST):
            raise ValueError(f"reward {shown(reward)} is not a finite number that float32 can hold")
        if not (_is_number(terminated) and terminated in (0, 1)):
            raise ValueError(f"terminated must be True or False, not {shown(terminated)}")
    if outcomes and abs((total := math.fsum(each[0] for each in outcomes)) - 1) > SUM_TOLERANCE:
        raise ValueError(f"probabilities sum to {total:g}, not 1")
    return [outcome for outcome in outcomes if outcome[0] > 0]


def _is_number(value: Any) -> bool:
    return isinstance(value, _REAL) or (
        getattr(value, "shape", None) == () and value.dtype.kind in "biuf"
    )
