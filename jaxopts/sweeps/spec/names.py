"""The one place where a name becomes an agent, a discovery method, a recorder or a domain."""

import contextlib
import functools
import inspect
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxopts import agents, discovery, domains, records
from jaxopts.core.checks import plain_name, unknown
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.building import no_options
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.domain import Domain, as_domain, dynamics_of
from jaxopts.domains.gym import gym_domain
from jaxopts.records.counts import FinalQ

Function = Callable[..., Any]

NONE, GYM = "none", "gym:"


class Registry(dict[str, Function]):
    """The built-in functions of one `kind`, by name. A user's own is a `module:attribute`."""

    def __init__(self, kind: str, built_in: Mapping[str, Function]) -> None:
        super().__init__(built_in)
        self.kind = kind

    def spelt(self, name: str, place: str = "") -> str:
        """A name as it is stored. An unknown one is refused."""
        if is_own(name := name.strip()):
            return name
        if plain_name(name) not in self:
            raise unknown(self.kind, name, self, place)
        return plain_name(name)

    def find(self, name: str) -> Function:
        """The function of a name as it is stored. Nothing else imports users' code."""
        if not is_own(name):
            return self[name]
        if not re.fullmatch(r"[\w.]+:[\w.]+", name):
            raise ValueError(f'"{name}" must have the form "module:attribute"')
        if name.startswith("__main__:"):
            raise ValueError(f"{name}: give the object itself, or move it to a module of its own")
        with calling_users_code(f"importing {name}"):
            return pkgutil.resolve_name(name)


class _Domains(Registry):
    """A domain may also be a Gymnasium environment, `gym:ID`, or a file."""

    def is_file(self, source: str) -> bool:
        """Whether a source looks like a path, and not like a name."""
        if source.lower().startswith(GYM):
            return False
        if re.fullmatch(r"[\w.]+:(\w+|[^\W\d][\w.]*)", source.strip()):
            return bool(re.fullmatch(r"[A-Z]:\w+\.\w+", source.strip()))  # on a drive of Windows
        return bool(Path(source).suffix) or len(Path(source).parts) > 1

    def spelt(self, name: str, place: str = "") -> str:
        return name.strip() if name.lower().startswith(GYM) else super().spelt(name, place)

    def find(self, name: str | Path) -> Function:
        if isinstance(name, Path):
            return functools.partial(domains.read_map if is_map(name) else domains.read_npz, name)
        if name.lower().startswith(GYM):
            return functools.partial(gym_domain, name[len(GYM) :].strip())
        return super().find(name)


@traits(one_set_per="sweep")
def _none(key: Any, world: Domain) -> OptionSet:
    return no_options(dynamics_of(world))


def _by_name(module: Any, names: Sequence[str]) -> dict[str, Function]:
    return {plain_name(name): getattr(module, name) for name in names}


def _classes_in(package: ModuleType) -> dict[str, Function]:
    """A package's own classes, by their names in specs, such as "macro-q" for `MacroQ`."""
    members = {name: getattr(package, name) for name in package.__all__}
    return {
        re.sub(r"\B([A-Z])", r"-\1", name).lower(): member
        for name, member in members.items()
        if member.__module__.startswith(package.__name__)
    }


AGENTS = Registry("agent", _classes_in(agents))
METHODS = Registry("method", {NONE: _none} | _by_name(discovery, discovery.__all__))
RECORDERS = Registry("recorder", _classes_in(records) | {"q": FinalQ})
DOMAINS = _Domains(
    "domain",
    _by_name(
        domains,
        ("open_grid", "four_rooms", "rooms", "taxi", "hanoi", "lifelong_rooms", "mountain_car"),
    ),
)


def world_from(
    function: Function, arguments: Mapping[str, Any], name: str, is_file: bool
) -> Domain:
    """The domain that a function of `DOMAINS` builds. A user's may give an MDP."""
    with calling_users_code(name) if is_own(name) and not is_file else contextlib.nullcontext():
        world = function(**arguments)
    if not isinstance(world, Domain | MDP):
        raise ValueError(f"{name} must return a Domain or an MDP, not {type(world).__name__}")
    if dynamics_of(world).successors.ndim != 3 or np.ndim(dynamics_of(world).discount):
        raise ValueError(f"{name} must return one world, not a batch of them")
    return as_domain(world)


def is_own(name: str) -> bool:
    """Whether a name stands for a user's code."""
    return ":" in name and not name.lower().startswith(GYM)


def is_map(path: Path) -> bool:
    """Whether a file is a map or a graph, rather than arrays."""
    return path.suffix.lower() not in (".npz", ".mat")


def defaults_of(function: Any) -> dict[str, Any]:
    """A function's optional parameters, with their defaults, but for those that take objects."""
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    optional = {p.name: p.default for p in parameters if p.default is not p.empty}
    return {
        name: optional[name] for name in optional if name not in ("family", "agent", "_actions")
    }


@contextlib.contextmanager
def importing_from(paths: Sequence[str]) -> Iterator[None]:
    """Lets `find` look in some more folders."""
    added = [path for path in paths if path not in sys.path]
    sys.path.extend(added)
    try:
        yield
    finally:
        sys.path[:] = [path for path in sys.path if path not in added]


@contextlib.contextmanager
def calling_users_code(activity: str) -> Iterator[None]:
    """Turns any exception of a user's code into one line that says where it came from."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = ("site-packages", "jaxopts/", "<", "/lib/python")
        own = [f for f in frames if not any(part in f.filename for part in libraries)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        summary = str(error).strip().partition("\n")[0]
        raise ValueError(f"{activity} raised {type(error).__name__}: {summary}{place}") from error
