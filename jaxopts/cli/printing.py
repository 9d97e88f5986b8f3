"""Tables, the progress bar, and counts as people type them. Users' text is never read as markup."""

import contextlib
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from xarray import Dataset

    from jaxopts.studies.workspace import Jobs
    from jaxopts.sweeps.running.runner import Workload

INTERRUPTED = 130


def whole_number(text: str | int) -> int:
    """A flag's count, which may be typed as 1000000, 1_000_000 or 1e6."""
    with contextlib.suppress(ValueError):
        if float(text).is_integer():
            return int(Decimal(text))
    raise typer.BadParameter(f"{text!r} is not a whole number")


COUNT: dict[str, Any] = {"parser": whole_number, "metavar": "INTEGER"}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """Prints rows whose first columns are text and whose others are numbers. Nothing is cut."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=10_000).print(table)


def print_facts(facts: dict[str, str]) -> None:
    """Prints names and values in two columns."""
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:<{width}}  {value}")


def carry_out(workload: "Workload | Jobs") -> "list[Dataset]":
    """Carries out a workload under a progress bar."""
    if not workload.runs:
        print("All runs are already done.", file=sys.stderr)
        return workload.carry_out()
    workers = workload.workers
    print(
        f"Computing {workload.runs:,} runs ({workload.steps:,} steps) on {workers} "
        f"{'GPU' if workload.gpus else 'CPU'} {'worker' if workers == 1 else 'workers'}.",
        file=sys.stderr,
    )
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("runs"),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    try:
        with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
            task = bar.add_task("", total=workload.runs)
            return workload.carry_out(lambda runs: bar.advance(task, runs))
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are kept; the same command goes on.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
