"""The SOURCE argument of `solve`, `info` and `discover`, and the flags that they share."""

import dataclasses
import functools
import inspect
import json
import math
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxopts.cli.printing import print_facts

if TYPE_CHECKING:
    from jaxopts.domains.domain import Domain
    from jaxopts.sweeps.spec.calls import Call

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw it, into a .png, .pdf or .svg file.")
]

_FLAGS = {
    "format": (str, "A map's or a graph's format, such as plain, barl, matrix or edges."),
    "cost": (str, "The attribute or column that holds the costs of a graph's edges."),
    "layout": (str, "The layout of a file's arrays: sas, ass or ssa."),
    "rows": (int, "The open grid's height."),
    "cols": (int, "The open grid's width."),
    "per_side": (int, "The rooms along each side of the domain rooms."),
    "room_size": (int, "The width of each of them."),
    "discs": (int, "The discs of the domain hanoi."),
    "pegs": (int, "Its pegs."),
    # A fraction must get as far as `discover`, which knows that it was meant for louvain.
    "resolution": (float, "The points along each axis of the domain mountain-car."),
    "success": (float, "The probability of the intended move."),
    "moves": (int, "A grid's moves: 4 or 8."),
    "slip": (str, "Where a failed move goes: others or sideways."),
    "step_reward": (float, "What a step pays."),
    "goal_reward": (float, "What the step into a goal pays."),
    "reward_noise": (float, "The σ of the noise on rewards."),
    "high_goals": (int, "The goals that pay most in a task of lifelong-rooms."),
    "lava_reward": (float, "What the step into lava pays."),
}


@dataclasses.dataclass(frozen=True)
class Source:
    """A domain as the command line names it."""

    name: str
    parameters: dict[str, object]

    @functools.cached_property
    def call(self) -> "Call":
        """What a spec would make of the name, without the parameters."""
        from jaxopts.core.checks import plain_name
        from jaxopts.sweeps.spec.calls import DomainFile
        from jaxopts.sweeps.spec.names import DOMAINS
        from jaxopts.sweeps.spec.tables import named_call

        if plain_name(self.name) not in DOMAINS and Path(self.name).exists():
            return DomainFile(name=self.name, label=self.name)
        return named_call(self.name, DOMAINS)

    @functools.cached_property
    def world(self) -> "Domain":
        """The domain."""
        from jaxopts.sweeps.spec.calls import world_of

        for name in self.stray_parameters:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {self.name}")
        return world_of(self.call.with_arguments(self.parameters, self.name))

    @property
    def stray_parameters(self) -> list[str]:
        """Those that the domain doesn't take."""
        from jaxopts.sweeps.spec.names import defaults_of

        return [name for name in self.parameters if name not in defaults_of(self.call.function)]

    @functools.cached_property
    def map(self) -> Any:
        """The parsed map file, or None."""
        from jaxopts.domains.readers.text_files import parse_map
        from jaxopts.sweeps.spec.calls import DomainFile

        if not (isinstance(self.call, DomainFile) and self.call.is_map):
            return None
        call = self.call.with_arguments(self.parameters, self.name)
        with warnings.catch_warnings(action="ignore"):  # `world` gives them
            return parse_map(Path(self.name), call.arguments["format"])

    def state(self, text: str) -> int:
        """The state that a --goal names: a cell, a graph's numbered node, or a state's number."""
        if not (match := re.fullmatch(r"\s*\(?(-?\d+)(?:\s*[, ]\s*(-?\d+))?\)?\s*", text)):
            raise ValueError(f'--goal must be ROW,COL or a state\'s number, not "{text}"')
        if match[2] is None:
            is_numbered = (labels := self.world.labels) and all(type(x) is int for x in labels)
            return self.world.state_of(int(match[1])) if is_numbered else int(match[1])
        row, col, world = int(match[1]), int(match[2]), self.world
        try:
            return world.state_at(row, col)
        except ValueError as error:
            place = self.name
            if (
                self.map
                and world.shape
                and 0 <= row < len(self.map.rows)
                and 0 <= col < self.map.kinds.shape[1]
            ):
                place += f", {self.map.rows[row].place(col)}"
            raise ValueError(f"{place}: --goal: {error}") from None

    def check_output(self, path: Path | None, suffixes: tuple[str, ...] = ()) -> None:
        """Refuses, before any work, a file that can't be written or would replace the source."""
        if path is None:
            return
        if suffixes and path.suffix.lower() not in suffixes:
            raise ValueError(f"{path}: the file's name must end in {' or '.join(suffixes)}")
        if not path.parent.is_dir() or path.is_dir():
            raise ValueError(f"{path}: give a file in a folder that exists")
        if path.resolve() == Path(self.name).resolve():
            raise ValueError(f"{path} is the source; choose another file")


PICTURES = (".png", ".pdf", ".svg")


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command whose first argument is a `Source` the argument SOURCE and its flags."""

    @functools.wraps(command)
    def wrapper(source: str, **arguments: Any) -> None:
        import jax

        from jaxopts.sweeps.spec.names import importing_from

        given = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        if given.get("resolution", 0.5).is_integer():
            given["resolution"] = int(given["resolution"])
        with jax.enable_x64(True), importing_from([str(Path.cwd())]):
            command(Source(source, given), **arguments)

    argument = typer.Argument(
        help="A built-in domain, a map, a graph, an .npz or .mat file, gym:ID or module:function."
    )
    first, *own = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text, rich_help_panel="Domain")],
        )
        for name, (kind, text) in _FLAGS.items()
    ]
    parameters = [first.replace(annotation=Annotated[str, argument]), *own, *flags]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def show(facts: dict[str, Any], as_json: bool, **json_only: object) -> None:
    """Prints facts for a reader, or as strict JSON, in which an infinite number is null."""
    if as_json:
        print(json.dumps({name: _finite(value) for name, value in (facts | json_only).items()}))
    else:
        print_facts({k.replace("_", " "): _readable(v) for k, v in facts.items() if v is not None})


def _finite(value: object) -> object:
    if isinstance(value, list):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _readable(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return "  ".join(",".join(map(str, x)) if isinstance(x, list) else str(x) for x in value)
    return {int: "{:,}", float: "{:.8g}"}.get(type(value), "{}").format(value)
