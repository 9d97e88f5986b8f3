"""Finds the domain that a spec or the command line names: built in, `gym:ID`, or a file."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxopts.core.checks import plain_name, unknown
from jaxopts.domains.arrays import read_npz
from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import four_rooms, open_grid
from jaxopts.domains.gym import gym_domain
from jaxopts.domains.hanoi import hanoi
from jaxopts.domains.lifelong_rooms import lifelong_rooms
from jaxopts.domains.maps import read_map
from jaxopts.domains.rooms import rooms
from jaxopts.domains.taxi import taxi

BUILT_IN: dict[str, Callable[..., Domain]] = {
    "open-grid": open_grid,
    "four-rooms": four_rooms,
    "rooms": rooms,
    "taxi": taxi,
    "hanoi": hanoi,
    "lifelong-rooms": lifelong_rooms,
}

_GYM = "gym:"


def is_named(source: str) -> bool:
    """Whether a source is a built-in name or `gym:ID`, rather than a file."""
    return plain_name(source) in BUILT_IN or source.lower().startswith(_GYM)


def is_map(source: str | Path) -> bool:
    """Whether a file is a map, rather than arrays."""
    return Path(source).suffix.lower() not in (".npz", ".mat")


def reader_of(source: str | Path) -> Callable[..., Domain]:
    """The function of a source's parameters that builds it. A `Path` is always a file."""
    if isinstance(source, Path) or not is_named(source):
        return functools.partial(read_map if is_map(source) else read_npz, Path(source))
    if source.lower().startswith(_GYM):
        return functools.partial(gym_domain, source[len(_GYM) :].strip())
    return BUILT_IN[plain_name(source)]


def check_not_a_typo(source: str) -> None:
    """Refuses a source that looks like neither a known name nor a path."""
    if not is_named(source) and not Path(source).suffix and len(Path(source).parts) < 2:
        raise unknown("domain", source, BUILT_IN)


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's optional parameters, with their defaults; not `family`, which is no number."""
    parameters = inspect.signature(function).parameters.values()
    return {
        p.name: p.default for p in parameters if p.default is not p.empty and p.name != "family"
    }
