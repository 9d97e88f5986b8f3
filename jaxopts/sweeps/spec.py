"""Reads a spec and resolves it: names spelt one way, types checked, defaults filled in.

Resolving opens no file and imports nothing, so a stored spec goes through it again on loading.
"""

import contextlib
import difflib
import re
import reprlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jaxopts.agents.loop import MAX_STEPS
from jaxopts.compiler.primitive import BACKENDS, Backend
from jaxopts.core.checks import naming, plain_name, unknown
from jaxopts.core.files import read_text
from jaxopts.discovery.subgoals import as_text
from jaxopts.domains.sources import BUILT_IN, check_not_a_typo, defaults_of, is_named, reader_of
from jaxopts.sweeps.methods import AGENTS, DISCOVERY, NONE, is_custom

Table = dict[str, Any]

SWEPT_DOMAIN_KEYS = ("success", "step_reward", "goal_reward", "reward_noise")

_MAX_SPEC_BYTES = 2**22
_Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_STEPS)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_PLAIN_WORDS = {
    "`int`": "a whole number",
    "`float`": "a number",
    "`str`": "text",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


class Spec(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    """A resolved spec. A list in place of a parameter's value is swept."""

    steps: _Count
    domain: Table
    agent: list[Table]
    options: list[Table]
    tasks: _Count | Literal["all"] = "all"
    seeds: _Count = 1
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)] = 0
    agents_per_set: _Count = 1
    points: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 100
    discount: _Fraction | list[_Fraction] | None = None
    episode_limit: _Count | list[_Count] | None = None
    backend: Backend = "auto"


def read_spec(path: Path) -> Spec:
    """Reads a TOML file."""
    text = read_text(path, _MAX_SPEC_BYTES)
    with naming(path):
        try:
            return resolve(tomllib.loads(text))
        except RecursionError:
            raise ValueError("its lists or tables are nested too deeply") from None


def resolve(table: Mapping[str, Any]) -> Spec:
    """Checks the tables of a spec, and returns it with nothing left implicit."""
    top = _folded(_plain(table), "the spec")
    for key in top:
        if key not in Spec.__struct_fields__:
            raise unknown("key", key, Spec.__struct_fields__)
    for key in ("steps", "domain"):
        if key not in top:
            raise ValueError(f'the key "{key}" is missing')
    if isinstance(top.get("tasks"), str):
        top["tasks"] = plain_name(top["tasks"])
        if top["tasks"] != "all":
            raise ValueError(f'tasks must be "all" or a whole number, not "{top["tasks"]}"')
    if "backend" in top:
        top["backend"] = plain_name(_convert("backend", top["backend"], str))
        if top["backend"] not in BACKENDS:
            raise unknown("backend", top["backend"], BACKENDS)
    top["domain"] = _domain(top["domain"])
    top["agent"] = [_agent(t) for t in _tables(top.get("agent", {}), "[agent]")]
    top["options"] = [
        _options(t) for t in _tables(top.get("options", {"name": NONE}), "[[options]]")
    ]
    types = {field.name: field.type for field in msgspec.structs.fields(Spec)}
    return Spec(**{key: _convert(key, value, types[key]) for key, value in top.items()})


def _domain(table: Any) -> Table:
    table = _folded(table, "[domain]")
    digest = _digest(table)
    if "map" in table:
        if "name" in table:
            raise ValueError('[domain] takes either "name" or "map", not both')
        source, named = _convert("map in [domain]", table.pop("map"), str), False
    else:
        source = _name(table, "[domain]", "map")
        check_not_a_typo(source)
        named = is_named(source)
    parameters = _parameters(
        table, defaults_of(reader_of(source if named else Path(source))), "[domain]"
    )
    for key, value in parameters.items():
        if isinstance(value, list) and key not in SWEPT_DOMAIN_KEYS:
            raise ValueError(f"{key} in [domain] can't be a list: a sweep has one domain")
    if named and plain_name(source) in BUILT_IN:
        source = plain_name(source)
    return {"name" if named else "map": source, **parameters, **digest}


def _agent(table: Table) -> Table:
    table = _folded(table, "[agent]", keep_custom=True)
    return _method({"name": "macro-q"} | table, "agent", AGENTS, "[agent]")


def _options(table: Table, place: str = "[[options]]") -> Table:
    table = _folded(table, place, keep_custom=True)
    if "file" in table and not is_custom(str(table.get("name"))):
        digest, path = _digest(table), _convert(f"file in {place}", table.pop("file"), str)
        label = _convert(
            f"label in {place}", table.pop("label", table.pop("name", Path(path).stem)), str
        )
        _parameters(table, {}, f"{place} with a file")
        return {"file": path, "label": label, **digest}
    if "parts" not in table:
        return _method(table, "method", {NONE: lambda: None} | DISCOVERY, place)
    parts = [_options(part, "parts") for part in _tables(table.pop("parts"), "parts")]
    if any("parts" in part for part in parts):
        raise ValueError("parts can't have parts of their own; list them all in one")
    label = table.pop("label", table.pop("name", "+".join(part["label"] for part in parts)))
    _parameters(table, {}, f"{place} with parts; parameters go inside a part")
    return {"label": _convert(f"label in {place}", label, str), "parts": parts}


def _method(table: Table, kind: str, built_in: Mapping[str, Any], place: str) -> Table:
    name = _name(table, place, "file", "parts")
    label = table.pop("label", None)
    if is_custom(name):
        if not re.fullmatch(r"[\w.]+:[\w.]+", name):
            raise ValueError(f'"{name}" in {place} must have the form "module:attribute"')
        if reserved := {"map", "file", "sha256"} & set(table):
            raise ValueError(f'"{reserved.pop()}" in {place} is reserved; rename the parameter')
        scalar = bool | int | float | str
        parameters = {k: _values(f"{k} in {place}", v, scalar) for k, v in table.items()}
    else:
        if "+" in name:
            raise ValueError(f'"{name}" in {place}: write a union as parts = [{{…}}, {{…}}]')
        if plain_name(name) not in built_in:
            raise unknown(kind, name, built_in, f" in {place}")
        name = plain_name(name)
        if name == "subgoals" and not isinstance(table.get("states", ""), str):
            table["states"] = as_text(table["states"])  # one list of subgoals, which isn't swept
        parameters = _parameters(table, defaults_of(built_in[name]), place)
    label = name if label is None else _convert(f"label in {place}", label, str)
    return {"name": name, "label": label, **parameters}


def _digest(table: Table) -> Table:
    """Takes out the checksum that a stored spec has for a file."""
    return {"sha256": table.pop("sha256")} if "sha256" in table else {}


def _name(table: Table, place: str, *alternatives: str) -> str:
    """Takes the name out of a table, which has none of the keys that could replace it."""
    if "name" not in table:
        for key in table:
            if difflib.get_close_matches(key, ["name", *alternatives]):
                raise unknown("key", key, ["name", *alternatives], f" in {place}")
        wanted = " or ".join(f'"{key}"' for key in ("name", *alternatives))
        raise ValueError(f"the key {wanted} is missing in {place}")
    return _convert(f"name in {place}", table.pop("name"), str).strip()


def _parameters(table: Table, defaults: Table, place: str) -> Table:
    """The defaults, updated with the table's values, each of which has its default's type."""
    parameters = dict(defaults)
    for key, value in table.items():
        if key not in defaults and key in (*Spec.__struct_fields__, "gamma"):
            top = key.replace("gamma", "discount")
            raise ValueError(f'unknown key "{key}" in {place}; put "{top}" above the first table')
        if key not in defaults:
            raise unknown("key", key, defaults, f" in {place}")
        kind = float | None if defaults[key] is None else type(defaults[key])
        value = _values(f"{key} in {place}", value, kind)
        if isinstance(defaults[key], str):
            value = [*map(plain_name, value)] if isinstance(value, list) else plain_name(value)
        parameters[key] = value
    return parameters


def _values(what: str, value: Any, kind: Any) -> Any:
    """One value of a type, or a list of them."""
    values = _convert(what, value, list[kind] if isinstance(value, list) else kind)
    if any(isinstance(x, float) and not np.isfinite(x) for x in np.array(values, object).flat):
        raise ValueError(f"{what} must be finite, not {value}")
    return values


def _convert(what: str, value: Any, kind: Any) -> Any:
    if value == []:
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


def _whole(value: Any) -> Any:
    """Integers in place of floats that are whole, since TOML's 1e6 is a float."""
    if isinstance(value, list):
        return [*map(_whole, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _tables(value: Any, place: str) -> list[Table]:
    return _convert(place, value if isinstance(value, list) else [value], list[Table])


def _folded(table: Any, place: str, keep_custom: bool = False) -> Table:
    """A table with its keys in lower case; a user's method gets its parameters as typed."""
    table = _convert(place, table, Table)
    custom = keep_custom and any(k.lower() == "name" and ":" in str(v) for k, v in table.items())
    folded: Table = {}
    for key, value in table.items():
        if not custom or key.lower() in ("name", "label"):
            key = key.lower().replace("-", "_")
        if key in folded:
            raise ValueError(f'{place} has the key "{key}" in two spellings')
        folded[key] = value
    return folded


def _plain(value: Any) -> Any:
    """A copy in plain containers, so that Python callers can give arrays, ranges and paths."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
