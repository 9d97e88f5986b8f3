"""The keys and values of a spec's tables, optax's schedules among them, with plain errors."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import jax
import msgspec
import numpy as np
import optax
from msgspec import inspect as types

from jaxopts.core.checks import check_name, check_number, plain_name
from jaxopts.discovery.subgoals import as_text
from jaxopts.sweeps.errors import calling_users_code
from jaxopts.sweeps.spec.names import Function, defaults_of

Section = dict[str, Any]
"""A table of a spec, as TOML gives it."""

Plain = bool | int | float | str

_TOP_KEYS = ["steps", "tasks", "seeds", "seed", "agents_per_set", "points", "discount", "gamma"]
_TOP_KEYS += ["episode_limit", "backend", "episodes", "record"]
_NOUNS: dict[type[types.Type], str] = {
    types.IntType: "a whole number",
    types.FloatType: "a number",
    types.StrType: "text",
    types.BoolType: "true or false",
    types.ListType: "a list",
    types.TupleType: "a list of two whole numbers",
    types.DictType: "a table",
}

_NAMES = (
    "constant_schedule",
    "cosine_decay_schedule",
    "cosine_onecycle_schedule",
    "exponential_decay",
    "linear_onecycle_schedule",
    "linear_schedule",
    "piecewise_constant_schedule",
    "piecewise_interpolate_schedule",
    "polynomial_schedule",
    "warmup_constant_schedule",
    "warmup_cosine_decay_schedule",
    "warmup_exponential_decay_schedule",
)


def check_keys(table: Section, known: Collection[str], place: str = "") -> None:
    """Refuses the first unknown key, and suggests the nearest."""
    for key in table:
        check_name("key", key, known, place)


def converted(what: str, value: object, kind: Any) -> Any:
    """A value as a type, or else an error that says what it must be."""
    if isinstance(value, list) and not value:
        raise ValueError(f"{what} is an empty list")
    for form in (value, _whole(value)):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(form, kind)
    raise ValueError(
        f"{what} must be {_in_words(types.type_info(kind))}, not {reprlib.repr(value)}"
    )


def converted_fields(table: Section, struct: type[msgspec.Struct], place: str = "") -> Section:
    """Each value as the type of its field."""
    kinds = {field.name: field.type for field in msgspec.structs.fields(struct)}
    return {key: converted(key + place, value, kinds[key]) for key, value in table.items()}


def known_arguments(
    table: Section, function: Function, place: str, rates: Collection[str] = ()
) -> Section:
    """A built-in's defaults, updated with a table's values. Its `rates` may be schedules."""
    defaults = defaults_of(function)
    for key in (table.keys() - defaults.keys()).intersection(_TOP_KEYS):
        top = key.replace("gamma", "discount")
        raise ValueError(f'unknown key "{key}" in {place}; put "{top}" above the first table')
    check_keys(table, defaults, f" in {place}")
    arguments = dict(defaults)
    for key, value in table.items():
        if key == "states" and not isinstance(value, str):
            value = as_text(value)  # one list of subgoals, which isn't swept
        kind: Any = type(defaults[key])
        if defaults[key] is None:  # only its annotation says of which kind it is
            declared = inspect.signature(function).parameters[key].annotation
            kind = declared if declared in (int | None, str | None) else float | None
        value = _values(f"{key} in {place}", value, kind, schedules=key in rates)
        if kind is str:
            value = [*map(plain_name, value)] if isinstance(value, list) else plain_name(value)
        arguments[key] = value
    return arguments


def free_arguments(table: Section, place: str) -> Section:
    """Those of a user's function or of Gymnasium. A list inside a list is one value."""

    def read(what: str, value: object) -> object:
        if isinstance(value, list) and value and all(isinstance(item, list) for item in value):
            return [_frozen(what, item) for item in value]
        return _values(what, value, Plain, schedules=True)

    return {key: read(f"{key} in {place}", value) for key, value in table.items()}


def _frozen(what: str, value: object) -> object:
    if isinstance(value, list):
        return tuple(_frozen(what, item) for item in value)
    return _values(what, value, Plain, schedules=False)


def _values(what: str, value: object, kind: Any, schedules: bool) -> Any:
    """One value of a type or one schedule, or a list of them."""
    values = []
    for item in converted(what, value, list) if isinstance(value, list) else [value]:
        if schedules and isinstance(item, dict):
            values += schedules_in(item, what)
        elif isinstance(item, float) and not math.isfinite(item):
            raise ValueError(f"{what} must be finite, not {value}")
        else:
            values.append(converted(what, item, kind))
    return values if isinstance(value, list) or len(values) > 1 else values[0]


def _whole(value: object) -> object:
    """Integers in place of floats that are whole, since TOML's 1e6 is a float."""
    if isinstance(value, list):
        return [*map(_whole, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _in_words(kind: types.Type) -> str:
    match kind:
        case types.UnionType():  # that a key may be left out, or swept, goes without saying
            plain = [t for t in kind.types if not isinstance(t, types.NoneType | types.ListType)]
            return " or ".join(map(_in_words, plain))
        case types.IntType() | types.FloatType() if kind.ge is not None and kind.le is not None:
            return f"{_NOUNS[type(kind)]} from {kind.ge:,} to {kind.le:,}"
    return _NOUNS.get(type(kind), "a value that only Python can give")


@dataclasses.dataclass(frozen=True)
class NamedSchedule:
    """A function of optax and its arguments, among which a table is a tuple of pairs."""

    name: str
    arguments: tuple[tuple[str, object], ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in self._keywords.items())})"

    @property
    def table(self) -> dict[str, object]:
        """The form that a spec gives it."""
        return {"name": self.name} | self._keywords

    @property
    def _keywords(self) -> dict[str, object]:
        return {k: dict(v) if isinstance(v, tuple) else v for k, v in self.arguments}


def schedules_in(table: Mapping[str, object], what: str) -> list[NamedSchedule]:
    """The schedules that a spec's table stands for: one for each combination of its lists."""
    given = {plain_name(key).replace("-", "_"): value for key, value in table.items()}
    if "name" not in given:
        raise ValueError(f'{what} is a table, so it needs the "name" of one of optax\'s schedules')
    name = plain_name(str(given.pop("name"))).replace("-", "_")
    if f"{name}_schedule" in _NAMES:
        name += "_schedule"
    check_name("schedule", name, _NAMES, f" for {what}")
    axes = [
        [(key, _argument(item, f"{key} of {what}")) for item in _listed(value)]
        for key, value in sorted(given.items())
    ]
    return [NamedSchedule(name, arguments) for arguments in itertools.product(*axes)]


@functools.cache  # JAX compiles anew for each function
def function_of(schedule: NamedSchedule) -> optax.Schedule:
    """The schedule's value as a function of the step count."""
    with calling_users_code(f"optax.{schedule.name}"):
        return getattr(optax, schedule.name)(**schedule._keywords)


def check_rate(name: str, schedule: NamedSchedule, steps: int) -> None:
    """Refuses a schedule for α or ε that leaves the range from 0 to 1 in a run."""
    function, counts = function_of(schedule), np.linspace(0, steps - 1, 257).astype(np.int32)
    with calling_users_code(str(schedule)):
        values = np.asarray(jax.jit(jax.vmap(function))(counts), float)
    check_number(f"{name}, on its schedule,", values.round(6), 0, 1)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) and value else [value]


def _argument(value: object, what: str) -> object:
    try:
        if isinstance(value, Mapping):  # steps, and the scale at each
            return tuple(sorted(msgspec.convert(value, dict[int, float], strict=False).items()))
        value = msgspec.convert(value, Plain)
    except msgspec.ValidationError:
        raise ValueError(f"{what} must be a number, or a table of steps and scales") from None
    return int(value) if isinstance(value, float) and value.is_integer() else value
