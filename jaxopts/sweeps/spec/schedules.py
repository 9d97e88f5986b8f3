"""Optax's schedules as values that can be compared, stored and printed."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping

import jax
import msgspec
import numpy as np
import optax

from jaxopts.core.checks import check_number, plain_name, unknown
from jaxopts.sweeps.errors import calling_users_code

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
_Argument = bool | int | float | str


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
    if name not in _NAMES:
        raise unknown("schedule", name, _NAMES, f" for {what}")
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
        value = msgspec.convert(value, _Argument)
    except msgspec.ValidationError:
        raise ValueError(f"{what} must be a number, or a table of steps and scales") from None
    return int(value) if isinstance(value, float) and value.is_integer() else value
