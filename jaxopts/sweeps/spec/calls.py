"""A named function with its arguments, and how one is read from a table of a spec."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
import itertools
import json
import math
import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxopts.core.checks import plain_name, unknown
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.discovery.subgoals import as_text
from jaxopts.domains.domain import Domain
from jaxopts.engine.recorder import is_recorder
from jaxopts.sweeps.spec.names import (
    AGENTS,
    DOMAINS,
    METHODS,
    RECORDERS,
    Registry,
    calling_users_code,
    defaults_of,
    is_own,
)
from jaxopts.sweeps.spec.schedules import NamedSchedule, function_of, schedules_in

Section = dict[str, Any]
"""A table of a spec, as TOML gives it."""

_REGISTRIES = {registry.kind: registry for registry in (AGENTS, METHODS, DOMAINS, RECORDERS)}
_FILE_KEYS = {"domain": "map", "method": "file"}
_TOP_KEYS = ["steps", "tasks", "seeds", "seed", "agents_per_set", "points", "discount", "gamma"]
_TOP_KEYS += ["episode_limit", "backend", "episodes", "record"]
_Scalar = bool | int | float | str
_PLAIN_WORDS = {
    "`int`": "a whole number",
    "`float`": "a number",
    "`str`": "text",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}
_GRID = "success moves slip step_reward goal_reward"
_ALWAYS_SPELT = {
    "open-grid": f"rows cols {_GRID}",
    "four-rooms": _GRID,
    "rooms": f"per_side room_size {_GRID}",
    "taxi": "success step_reward goal_reward",
    "hanoi": "discs pegs success step_reward goal_reward",
    "lifelong-rooms": "success goal_reward reward_noise high_goals",
    "mountain-car": "resolution",
    "a file": f"{_GRID} lava_reward",
    "episodes": "count",
    "rollouts": "steps count",
}
"""The arguments in the identities that result folders hold as text, so this never changes.

Any other argument of a built-in counts only where it differs from its default. A built-in can
therefore gain one, if the default does what the built-in did without it.
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Call:
    """An agent, a discovery method, a domain or a recorder.

    Attributes:
        kind: "agent", "method", "domain" or "recorder".
        name: its name, or the path of its file. An object from Python is `object:NAME`.
        label: what tables and plots call it.
        arguments: its parameters, among which a list is swept, and a tuple is one value.
        is_file: whether the name is a path.
        sha256: the checksum of what a file or a Gymnasium table means, once it has been opened.
        target: the object that the name stands for, if it was given or has been opened.
    """

    kind: str
    name: str
    label: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    is_file: bool = False
    sha256: str = ""
    target: Any = dataclasses.field(default=None, compare=False)

    @property
    def is_own(self) -> bool:
        """Whether it is a user's code or object."""
        return not (self.is_file or self.sha256) and is_own(self.name)

    @property
    def function(self) -> Any:
        """What takes the arguments."""
        return _REGISTRIES[self.kind].find(self.name) if self.target is None else self.target

    @property
    def keywords(self) -> Section:
        """The arguments as the function takes them."""
        return {
            key: function_of(value) if isinstance(value, NamedSchedule) else value
            for key, value in self.arguments.items()
        }

    def result(self) -> Any:
        """The agent or the recorder that it makes."""
        function, activity = self.function, "calling it with its parameters"
        with calling_users_code(activity) if self.is_own else contextlib.nullcontext():
            return function(**self.keywords)

    @property
    def code_key(self) -> str:
        """Equal for calls of the same code. Two objects may share a name, though."""
        return self.identity if self.name.startswith("object:") else self.name

    @functools.cached_property
    def identity(self) -> str:
        """Text that is equal for equal meanings. A file counts by its content, however saved."""
        hidden = ("format", "layout") if self.is_file else ()
        defaults = self._unspoken_defaults()
        given = {k: v for k, v in self.arguments.items() if k not in hidden}
        given = {k: v for k, v in given.items() if k not in defaults or v != defaults[k]}
        values = {k: float(v) if type(v) is int else v for k, v in given.items()}
        return json.dumps([self.sha256 or self.name, values], sort_keys=True, default=str)

    @property
    def table(self) -> Section:
        """The form that a spec gives it, with nothing left implicit."""
        table = {_FILE_KEYS[self.kind] if self.is_file else "name": self.name, "label": self.label}
        table |= json.loads(json.dumps(self.arguments, default=lambda schedule: schedule.table))
        return table | ({"sha256": self.sha256} if self.sha256 else {})

    @property
    def size(self) -> int:
        """How many calls it sweeps."""
        return math.prod(len(v) for v in self.arguments.values() if isinstance(v, list))

    def expanded(self) -> Iterator["Call"]:
        """One call for each combination of its lists."""
        axes = [value if isinstance(value, list) else [value] for value in self.arguments.values()]
        for values in itertools.product(*axes):
            yield self.with_(arguments=dict(zip(self.arguments, values, strict=True)))

    def with_(self, **changes: Any) -> "Call":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def _unspoken_defaults(self) -> Section:
        """Those that its identity leaves out.

        A stored agent or method is read again, with today's defaults, so it needs none left out.
        """
        if self.kind == "domain" and self.is_file:
            name, function = "a file", DOMAINS.find(Path(self.name))
        elif self.kind in ("domain", "recorder") and self.name in _REGISTRIES[self.kind]:
            name, function = self.name, _REGISTRIES[self.kind][self.name]
        else:
            return {}
        spelt = _ALWAYS_SPELT.get(name, "").split()
        return {key: value for key, value in defaults_of(function).items() if key not in spelt}


def read_call(table: Section, registry: Registry, place: str) -> Call:
    """The call that a `folded` table stands for."""
    table, kind = dict(table), registry.kind
    given, is_file = _take_source(table, kind, place)
    label, sha256 = table.pop("label", None), table.pop("sha256", "")
    target = None
    if not isinstance(given, str):
        name, target, settings = _object(given, registry, label)
        table = settings | table
    elif "+" in given and not is_file:
        raise ValueError(f'"{given}" in {place}: write a union as parts = [{{…}}, {{…}}]')
    else:
        name = given if is_file else registry.spelt(given, f" in {place}")
    if is_file and kind == "domain":
        arguments = _known_arguments(table, DOMAINS.find(Path(name)), kind, place)
    elif is_file or isinstance(target, Domain | MDP | OptionSet):
        arguments = _known_arguments(table, None, kind, place)
    elif name in registry:
        arguments = _known_arguments(table, registry[name], kind, place)
    else:
        arguments = {key: _free_values(f"{key} in {place}", table[key]) for key in table}
    if label is None:
        file_label = Path(name).name if kind == "domain" else Path(name).stem
        label = file_label if is_file else name.removeprefix("object:")
    return Call(
        kind=kind,
        name=name,
        label=converted(f"label in {place}", label, str),
        arguments=arguments,
        is_file=is_file,
        sha256=sha256,
        target=target,
    )


def is_object(value: Any) -> bool:
    """Whether a value from Python is a function, a class, or any object that can be named."""
    is_member = (hasattr(value, "choose") and hasattr(value, "init")) or is_recorder(value)
    return callable(value) or isinstance(value, Domain | MDP | OptionSet) or is_member


def folded(table: Any, place: str) -> Section:
    """A table with its keys in lower case; a user's function gets its parameters as typed."""
    table = converted(place, table, Section)
    names = [value for key, value in table.items() if key.lower() == "name"]
    as_typed = any(is_object(name) or ":" in str(name) for name in names)
    result: Section = {}
    for key, value in table.items():
        if not as_typed or key.lower() in ("name", "label"):
            key = key.lower().replace("-", "_")
        if key in result:
            raise ValueError(f'{place} has the key "{key}" in two spellings')
        result[key] = value
    return result


def converted(what: str, value: Any, kind: Any) -> Any:
    """A value as a type, or else an error in plain words."""
    if isinstance(value, list) and not value:
        raise ValueError(f"{what} is an empty list")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(_whole(value), kind)
        problem = re.split(r", got | - at ", str(error))[0].replace("Expected", "must be")
        problem = re.sub(r" \| (array|null)|(?<=int) \| str", "", problem)
        for term, words in _PLAIN_WORDS.items():
            problem = problem.replace(term, words)
        raise ValueError(f"{what} {problem}, not {reprlib.repr(value)}") from None


def _take_source(table: Section, kind: str, place: str) -> tuple[Any, bool]:
    """Takes a table's name, object or path out of it, and says whether it is a path."""
    file_key, name = _FILE_KEYS.get(kind, "name"), table.get("name")
    if is_object(name) or (isinstance(name, str) and is_own(name) and not DOMAINS.is_file(name)):
        if reserved := {"map", "file"} & set(table):
            raise ValueError(f'"{reserved.pop()}" in {place} is reserved; rename the parameter')
    elif kind in _FILE_KEYS and file_key in table:
        if "name" in table and kind == "domain":
            raise ValueError(f'{place} takes either "name" or "map", not both')
        table.setdefault("label", table.pop("name", None))
        return converted(f"{file_key} in {place}", table.pop(file_key), str), True
    if "name" not in table:
        keys = ["name", file_key, *["parts"] * (kind == "method")]
        for key in table:
            if difflib.get_close_matches(key, keys):
                raise unknown("key", key, keys, f" in {place}")
        raise ValueError(f"the key {' or '.join(map(json.dumps, keys))} is missing in {place}")
    if is_object(name := table.pop("name")):
        return name, False
    name = converted(f"name in {place}", name, str).strip()
    return name, kind == "domain" and DOMAINS.is_file(name)


def _object(given: Any, registry: Registry, label: Any) -> tuple[str, Any, Section]:
    """The name of an object, what stands for it in a call, and the arguments that it brings."""
    target, settings = given, {}
    if isinstance(given, Domain | MDP | OptionSet):
        noun = "options" if isinstance(given, OptionSet) else f"{given.num_states} states"
        return f"object:{label or noun}", given, {}
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__)
    is_instance = not isinstance(given, type) and dataclasses.is_dataclass(given)
    if is_instance and registry.kind in ("agent", "recorder"):
        # An agent's numbers count as its parameters, just as if a spec had given them.
        fields = {f.name: getattr(given, f.name) for f in dataclasses.fields(given) if f.init}
        settings = {key: value for key, value in fields.items() if isinstance(value, _Scalar)}
        others = {key: value for key, value in fields.items() if key not in settings}
        kind: Any = type(given)
        is_plain = kind in registry.values() and all(value is None for value in others.values())
        target = kind if is_plain else functools.partial(kind, **others)
    for known, function in registry.items():
        if function is target:
            return known, None, settings
    if not callable(target):
        target = functools.partial(_itself, target)
    return f"object:{label or name}", target, settings


def _itself(value: Any) -> Any:
    return value


def _known_arguments(table: Section, function: Any, kind: str, place: str) -> Section:
    """A function's defaults, updated with the table's values, each of its default's type."""
    defaults = defaults_of(function)
    arguments = dict(defaults)
    for key, value in table.items():
        what = f"{key} in {place}"
        if key not in defaults and key in _TOP_KEYS:
            top = key.replace("gamma", "discount")
            raise ValueError(f'unknown key "{key}" in {place}; put "{top}" above the first table')
        if key not in defaults:
            raise unknown("key", key, defaults, f" in {place}")
        if key == "states" and not isinstance(value, str):
            value = as_text(value)  # one list of subgoals, which isn't swept
        wanted: Any = type(defaults[key])
        if defaults[key] is None:  # only its annotation says of which kind it is
            declared = inspect.signature(function).parameters[key].annotation
            wanted = declared if declared in (int | None, str | None) else float | None
        value = _values(what, value, wanted, kind == "agent" and key in ("alpha", "epsilon"))
        if wanted is str:
            value = [*map(plain_name, value)] if isinstance(value, list) else plain_name(value)
        arguments[key] = value
    return arguments


def _free_values(what: str, value: Any) -> Any:
    """A parameter of a user's function or of Gymnasium. A list inside a list is one value."""
    if isinstance(value, list) and value and all(isinstance(item, list) for item in value):
        return [_frozen(what, item) for item in value]
    return _values(what, value, _Scalar, schedules=True)


def _frozen(what: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_frozen(what, item) for item in value)
    return _values(what, value, _Scalar, schedules=False)


def _values(what: str, value: Any, kind: Any, schedules: bool) -> Any:
    """One value of a type or one schedule, or a list of them."""
    values = []
    for item in converted(what, value, list) if isinstance(value, list) else [value]:
        if schedules and isinstance(item, dict):
            values += schedules_in(item, what)
        elif isinstance(item, float) and not np.isfinite(item):
            raise ValueError(f"{what} must be finite, not {value}")
        else:
            values.append(converted(what, item, kind))
    return values if isinstance(value, list) or len(values) > 1 else values[0]


def _whole(value: Any) -> Any:
    """Integers in place of floats that are whole, since TOML's 1e6 is a float."""
    if isinstance(value, list):
        return [*map(_whole, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
