"""The names of a domain's states, and the maps and starts that are given in their terms."""

import functools
import hashlib
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxopts.core.checks import check_number

_SHOWN = 8


class Labels(tuple[Any, ...]):
    """A tuple of distinct hashable values, which is cheap to have as a static field of a pytree.

    `jit` compares static fields at every call, and sweeps compare their `repr`. Neither reads all
    labels of a world that it has met, and worlds with other labels never pass for the same.
    """

    @functools.cached_property
    def _states(self) -> dict[Hashable, int]:
        return {label: state for state, label in enumerate(self)}

    @functools.cached_property
    def _digest(self) -> str:
        """Tells apart labels that Python takes for equal, such as 1, 1.0 and True."""
        return hashlib.sha256(tuple.__repr__(self).encode(errors="replace")).hexdigest()[:16]

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def state_of(self, label: object) -> int:
        """The number of the state with a label."""
        try:
            return self._states[label]
        except (KeyError, TypeError):
            problem = f"no state has the label {shown(label)}"
            raise ValueError(f"{problem}; the first has {shown(self[0])}") from None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Labels) and (type(self), self._digest) != (type(other), other._digest):
            return False
        return self is other or tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        first = ", ".join(map(shown, self[:_SHOWN])) + (", …" if len(self) > _SHOWN else "")
        return f"<{len(self):,} labels #{self._digest}: {first}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Hashes differ between processes, and so may a repr, which a copy must not notice.
        return type(self), (tuple(self),), {"_digest": self._digest}


def checked_labels(given: Any, states: int) -> Labels:
    """One label for each state, all different."""
    labels = given if isinstance(given, Labels) else Labels(listed("labels", given))
    if len(labels) != states:
        raise ValueError(f"there are {states:,} states but {len(labels):,} labels")
    try:
        last = labels._states
    except TypeError as error:
        raise ValueError(f"labels must be hashable, as tuples are: {error}") from None
    if len(last) < states:
        twice = next(label for state, label in enumerate(labels) if last[label] != state)
        raise ValueError(f"two states have the label {shown(twice)}")
    return labels


def listed(name: str, values: Any) -> list[Any]:
    """The items of an argument that lists some. One string is more likely one item."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list, not {shown(values)}")
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def start_chances(starts: Any) -> tuple[list[Any], np.ndarray]:
    """The starts in a list, which are equally likely, or in a mapping; and the chance of each."""
    firsts = listed("starts", starts)
    if not firsts:
        raise ValueError("starts is empty; an episode needs a state to begin in")
    if not isinstance(starts, Mapping):
        return firsts, np.full(len(firsts), 1 / len(firsts))
    check_number("a start's probability", [*starts.values()], 0, 1)
    return firsts, np.array([*starts.values()], float)


def cells_of(labels: Labels, cell: Callable[[Any], Any]) -> np.ndarray:
    """[S, 2] the cell that a function gives each label, or −1 for one that it keeps off the map."""
    if not callable(cell):
        raise ValueError(f"cell must be a function from a state to (row, column), not {cell!r}")
    cells = np.full((len(labels), 2), -1)
    for state, label in enumerate(labels):
        if (given := cell(label)) is not None:
            place = np.asarray(given, object)
            if place.shape != (2,) or not all(
                isinstance(n, int | np.integer) and 0 <= n < 2**31 for n in place
            ):
                raise ValueError(
                    f"state {shown(label)}: a cell is a row and a column, which count from 0, "
                    f"not {shown(given)}"
                )
            cells[state] = place
    if (cells < 0).all():
        raise ValueError("cell gave None for every state, so the map would be empty")
    return cells


def shown(label: object) -> str:
    """A label as an error shows it: in full, unless it is very long."""
    short = reprlib.Repr()
    short.maxother = short.maxstring = 100
    short.maxtuple = short.maxfrozenset = 20
    return short.repr(label)
