"""`jaxopts discover`: finds an option set or reads a saved one, and audits it."""

import contextlib
import functools
import json
import operator
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxopts.cli.printing import COUNT
from jaxopts.cli.source import PICTURES, Json, Plot, Source, show, with_source

if TYPE_CHECKING:
    from jaxopts.core.options import OptionSet
    from jaxopts.domains.domain import Domain
    from jaxopts.sweeps.spec.calls import Call

_AUDIT_ENTRIES = 2**21
"""By default a set is audited if its policies have no more entries than this in all."""


@with_source
def discover(
    source: Source,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A method, such as small-world, or module:attribute; join several with +.",
        ),
    ] = None,
    options: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A saved set, to audit, draw or add to.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the options.")] = None,
    r: Annotated[float | None, typer.Option("--r", help="The small-world exponent.")] = None,
    count: Annotated[int | None, typer.Option(**COUNT, help="The most options.")] = None,
    rule: Annotated[str | None, typer.Option(help="nearer or fewest-steps.")] = None,
    budget: Annotated[
        int | None, typer.Option(**COUNT, help="The steps to learn options from.")
    ] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any other parameter; may be repeated."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 0,
    audit: Annotated[
        bool | None, typer.Option(help="Audit the set.", show_default="unless it is very large")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Find options, audit them, and save or draw them."""
    from jaxopts.core.checks import check_count, naming
    from jaxopts.core.options import EMPTY, OptionSet
    from jaxopts.core.options.building import for_world
    from jaxopts.core.options.questions import count_options, fit_options

    source.check_output(out)
    source.check_output(plot, PICTURES)
    check_count("--seed", seed, 0, 2**32 - 1)
    _refuse_misplaced(source, method)
    if method is None and options is None:
        raise ValueError("give a --method, or a saved set as --options")
    flags = {"r": r, "count": count, "rule": rule, "budget": budget}
    given = {name: value for name, value in flags.items() if value is not None}
    calls = _calls(method, given | dict(map(_parameter, others or [])))
    world, sets = source.world, []
    if options is not None:
        saved = OptionSet.load(options)
        with naming(options):
            sets.append(fit_options(world.dynamics, saved))
    found = functools.reduce(operator.add, sets + _run(calls, world, seed))
    if out is not None:
        for_world(found, world.dynamics).save(out)
    facts: dict[str, Any] = {
        "source": source.name,
        "method": method,
        "states": world.num_states,
        "options": count_options(found),
        "states_with_an_option": int((found.menu != EMPTY).any(axis=1).sum()),
        "width": found.width,
        "file": out and str(out),
    }
    if audit is None and not (audit := facts["options"] * world.num_states <= _AUDIT_ENTRIES):
        print("The set is large, so it is audited only with --audit.", file=sys.stderr)
    findings, problems = _audit(world, found) if audit else ({}, [])
    show({**facts, **findings}, as_json, **({"warnings": problems} if audit else {}))
    for problem in problems:
        warnings.warn(problem, stacklevel=1)
    if plot is not None:
        from jaxopts.plots import maps, style

        title = f"{Path(source.name).name}: {method or Path(str(options)).name}"
        style.save(maps.options(world, found), plot, title=title)


def _refuse_misplaced(source: Source, method: str | None) -> None:
    """Says how to give a method, or its parameter, that was given as the domain's."""
    from jaxopts.core.checks import plain_name
    from jaxopts.sweeps.spec.names import METHODS, defaults_of

    def settings(method: str, given: list[str]) -> dict[str, str]:
        parts = [METHODS[part] for part in map(plain_name, method.split("+")) if part in METHODS]
        taken = [name for name in given if any(name in defaults_of(part) for part in parts)]
        return {name: f" --set {name}={source.parameters[name]}" for name in taken}

    if plain_name(source.name) in METHODS and not Path(source.name).exists():
        flags = "".join(settings(source.name, [*source.parameters]).values())
        raise ValueError(
            f"{source.name} is a method, and the domain comes first, as in: "
            f"jaxopts discover four-rooms --method {source.name}{flags}"
        )
    for name, flag in settings(method or "", source.stray_parameters).items():
        raise ValueError(f"--{name} does not apply to {source.name}; for {method}, give{flag}")


def _parameter(text: str) -> tuple[str, object]:
    """A --set, whose value is a number, true or false, a list, or else text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ValueError(f'--set must be NAME=VALUE, not "{text}"')
    with contextlib.suppress(ValueError, RecursionError):
        parsed = json.loads(value.lower())
        is_count = isinstance(parsed, float) and parsed.is_integer() and "e" in value.lower()
        return name.replace("-", "_"), int(parsed) if is_count and parsed < 2**31 else parsed
    return name.replace("-", "_"), value


def _calls(method: str | None, parameters: Mapping[str, object]) -> "list[Call]":
    """Each method of a union, with the parameters that it takes."""
    from jaxopts.sweeps.spec.names import METHODS, defaults_of
    from jaxopts.sweeps.spec.tables import named_call

    calls = []
    for name in [] if method is None else method.split("+"):
        call = named_call(name, METHODS)
        taken = {k: v for k, v in parameters.items() if k in defaults_of(call.function)}
        calls.append(call.with_arguments(taken, call.name))
    for name in parameters:
        if not any(name in call.arguments for call in calls):
            flag = f"--{name}" if name in ("r", "count", "rule", "budget") else f"--set {name}"
            raise ValueError(f"{flag} does not apply to {method or 'a saved set'}")
    return calls


def _run(calls: "list[Call]", world: "Domain", seed: int) -> "list[OptionSet]":
    import jax

    from jaxopts.core.checks import naming
    from jaxopts.sweeps.spec.calls import OwnCall
    from jaxopts.sweeps.user_code.conformance import check_discovery

    key, sets = jax.random.key(seed), []
    for index, call in enumerate(calls):
        with naming(call.name):
            if isinstance(call, OwnCall):
                check_discovery(call.function, world, **call.keywords)
            own_key = jax.random.fold_in(key, index) if index else key
            sets.append(call.function(own_key, world, **call.keywords))
    return sets


def _audit(world: "Domain", options: "OptionSet") -> tuple[Mapping[str, object], list[str]]:
    import numpy as np

    from jaxopts.analysis import audit

    found = audit(world, options)
    durations = found.durations[~np.isnan(found.durations)]
    facts = {
        "median_duration": float(np.median(durations)) if len(durations) else None,
        "longest_duration": float(durations.max()) if len(durations) else None,
        "endless_options": len(found.endless),
        "trapping_options": len(found.traps),
        "states_with_no_choice": len(found.no_choice),
        "stranding_states": len(found.stranding),
        "planning_loss": found.planning_loss,
    }
    for name in ("diameter", "connectivity", "diffusion_time"):
        facts[f"{name}_before"], facts[f"{name}_after"] = getattr(found, name)
    return facts, found.warnings
