"""Reads one table of a spec into the type of call that it stands for."""

import dataclasses
import difflib
import functools
import json
from pathlib import Path
from typing import Any

from jaxopts.core.checks import plain_name, unknown
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.domains.domain import Domain
from jaxopts.engine.recorder import is_recorder
from jaxopts.sweeps.spec.calls import (
    BuiltIn,
    Call,
    DomainFile,
    GivenSet,
    GymCall,
    ObjectCall,
    OwnCall,
    SetFile,
)
from jaxopts.sweeps.spec.names import DOMAINS, GYM, METHODS, OBJECT, Registry, is_own, is_path
from jaxopts.sweeps.spec.values import Plain, Section, check_keys, converted

_NAMING_KEYS = {"domain": ["name", "map"], "method": ["name", "file", "parts"]}


def read_call(table: Section, registry: Registry, place: str) -> Call:
    """The call that a table stands for, once it has `lower_case_keys`."""
    table = dict(table)
    label, sha256 = table.pop("label", None), table.pop("sha256", "")
    if label is not None:
        label = converted(f"label in {place}", label, str)
    key = _naming_key(table, registry, place)
    if is_object(source := table.pop(key)):
        call = _object_call(source, registry, label)
        if isinstance(source, Domain | MDP):
            check_keys(table, (), f" in {place}")
    else:
        source = converted(f"{key} in {place}", source, str)
        if key == "map":
            call = DomainFile(name=source, label=Path(source).name)
        elif key == "file":
            call = SetFile(name=source, label=Path(source).stem)
        elif sha256 and registry is METHODS:
            call = GivenSet(name=source, label=source)
        else:
            call = named_call(source, registry, f" in {place}")
    if isinstance(call, OwnCall) and (reserved := table.keys() & {"map", "file"}):
        raise ValueError(f'"{reserved.pop()}" in {place} is reserved; rename the parameter')
    call = call.with_arguments({**call.arguments, **table}, place)
    return call.with_(label=call.label if label is None else label, sha256=sha256)


def named_call(name: str, registry: Registry, place: str = "") -> Call:
    """The call of a name as it was typed, without arguments."""
    if (name := name.strip()).startswith(OBJECT):
        return ObjectCall(name=name, label=name.removeprefix(OBJECT))
    if registry is DOMAINS and is_path(name):
        return DomainFile(name=name, label=Path(name).name)
    if registry is DOMAINS and name.lower().startswith(GYM):
        return GymCall(name=name, label=name)
    if "+" in name:
        raise ValueError(f'"{name}"{place}: write a union as parts = [{{…}}, {{…}}]')
    if is_own(name):
        return OwnCall(name=name, label=name)
    if (stored := plain_name(name)) not in registry:
        raise unknown(registry.kind, name, registry, place)
    return BuiltIn(kind=registry.kind, name=stored, label=stored)


def is_object(value: object) -> bool:
    """Whether a value from Python is a function, a class, or any object that can be named."""
    is_member = (hasattr(value, "choose") and hasattr(value, "init")) or is_recorder(value)
    return callable(value) or isinstance(value, Domain | MDP | OptionSet) or is_member


def lower_case_keys(given: object, place: str) -> Section:
    """A table with its keys in lower case; a user's function gets its parameters as typed."""
    table = converted(place, given, Section)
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


def _naming_key(table: Section, registry: Registry, place: str) -> str:
    """The key of a table's name, object or path."""
    keys, name = _NAMING_KEYS.get(registry.kind, ["name"]), table.get("name")
    if is_object(name) or is_own(str(name)):
        return "name"
    match [key for key in keys if key in table]:
        case [key]:
            return key
        case [first, second, *_]:
            raise ValueError(
                f'{place} takes either "{first}" or "{second}", not both; '
                'what tables call it is its "label"'
            )
    for key in table:
        if difflib.get_close_matches(key, keys):
            raise unknown("key", key, keys, f" in {place}")
    raise ValueError(f"the key {' or '.join(map(json.dumps, keys))} is missing in {place}")


def _object_call(given: Any, registry: Registry, label: str | None) -> Call:
    """The call of an object from Python, with the arguments that it brings."""
    if isinstance(given, OptionSet) and registry is METHODS:
        return GivenSet(name=OBJECT + (label or "options"), label="options", options=given)
    if isinstance(given, Domain | MDP):
        noun = f"{given.num_states} states"
        return ObjectCall(name=OBJECT + (label or noun), label=noun, target=given)
    target, settings = given, {}
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__)
    is_instance = not isinstance(given, type) and dataclasses.is_dataclass(given)
    if is_instance and registry.kind in ("agent", "recorder"):
        # An agent's numbers count as its parameters, just as if a spec had given them.
        fields = {f.name: getattr(given, f.name) for f in dataclasses.fields(given) if f.init}
        settings = {key: value for key, value in fields.items() if isinstance(value, Plain)}
        others = {key: value for key, value in fields.items() if key not in settings}
        kind: Any = type(given)
        is_plain = kind in registry.values() and all(value is None for value in others.values())
        target = kind if is_plain else functools.partial(kind, **others)
    for known, function in registry.items():
        if function is target:
            return BuiltIn(kind=registry.kind, name=known, label=known, arguments=settings)
    if not callable(target):
        target = functools.partial(_itself, target)
    return ObjectCall(name=OBJECT + (label or name), label=name, arguments=settings, target=target)


def _itself(value: object) -> object:
    return value
