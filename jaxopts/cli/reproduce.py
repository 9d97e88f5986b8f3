"""`jaxopts reproduce`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from jaxopts.cli.printing import COUNT, carry_out, print_table
from jaxopts.studies import STUDIES

_MAX_DEFAULT_WORKERS = 4
"""A study is largely compilation, so more workers would add memory but little speed."""


def reproduce(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help=f"One of: {', '.join(STUDIES)}.")],
    out: Annotated[
        Path | None, typer.Option(help="The result folder.", show_default="results/STUDY")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A smaller, rougher version.")] = False,
    seed: Annotated[int, typer.Option(help="The root of all randomness.")] = 0,
    tasks: Annotated[
        int | None,
        typer.Option(**COUNT, help="small-world: draw this many goals.", show_default="every goal"),
    ] = None,
    agents: Annotated[
        int | None,
        typer.Option(
            **COUNT,
            help="small-world: runs of each task.",
            show_default="at least 2, and 400 over all tasks",
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE:ATTRIBUTE", help="leaderboard: add your own method; may be repeated."
        ),
    ] = None,
    domain: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="leaderboard: only this domain; may be repeated."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(help="Worker processes.", show_default="one per GPU or core, up to 4"),
    ] = None,
) -> None:
    """Run a published experiment, and compare it with the published results."""
    from jaxopts.sweeps.running.executors import Processes

    count = workers if workers and workers > 0 else None
    executor = context.with_resource(contextlib.closing(Processes(count, _MAX_DEFAULT_WORKERS)))
    executor.warm_up("jaxopts.sweeps.running.simulate")
    from jaxopts.core.checks import check_count, plain_name, unknown
    from jaxopts.studies import runner
    from jaxopts.studies.workspace import Workspace

    name = plain_name(study)
    if name not in STUDIES:
        raise unknown("study", study, STUDIES)
    for flag, count in (("--tasks", tasks), ("--agents", agents), ("--workers", workers)):
        check_count(flag, 1 if count is None else count)
    check_count("--seed", seed, 0, 2**32 - 1)
    flags: dict[str, object] = {"tasks": tasks, "agents": agents, "seed": seed, "quick": quick}
    flags = {flag: value for flag, value in flags.items() if value}
    words = [flag if value is True else f"{flag}-{value}" for flag, value in flags.items()]
    folder = out or Path("results", "-".join([name, *words]))
    flags |= {flag: value for flag, value in (("method", method), ("domain", domain)) if value}
    findings = runner.reproduce(name, flags, Workspace(folder, executor, carry_out))
    for table in findings.tables:
        print(f"\n{table.title}")
        print_table(table.header, table.rows, table.text_columns)
    if findings.claims:
        print("\nThe claims")
    for claim in findings.claims:
        print(f"{claim.verdict:<10}{claim.claim} ({claim.source}).\n{'':<12}{claim.evidence}")
    if findings.remark:
        print(f"\n{findings.remark}")
    print(f"\nThe tables, data and plots are in {folder}")
