"""What a study gives, and the verdicts and cells that all studies put in it.

A study is a module with a pure `findings(datasets)`, and `specs(...)`, which gives the sweeps of
those Datasets by name, or `jobs(...)`, which gives other work for the workers. What neither gives
comes from its `measure(...)`, as further arguments.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import xarray as xr

from jaxopts.results.statistics import Estimate
from jaxopts.results.summary import Row
from jaxopts.results.wording import number

Specs = dict[str, dict[str, Any]]
Datasets = Mapping[str, xr.Dataset]


class Table(NamedTuple):
    """A table for a reader, whose first `text_columns` are text and whose others are numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


class Claim(NamedTuple):
    """A finding of a paper, with its verdict: "holds", "fails" or "undecided"."""

    source: str
    claim: str
    verdict: str
    evidence: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """What a study tells its reader, and by the stems of their files, what it keeps."""

    tables: Sequence[Table]
    claims: Sequence[Claim] = ()
    remark: str = ""
    csv: Mapping[str, Sequence[Row]]
    figures: Mapping[str, Callable[[], Any]]
    netcdf: Datasets = dataclasses.field(default_factory=dict)


def verdict_of(*gaps: Estimate) -> str:
    """That each gap is positive holds if all their intervals are, and fails if any is negative."""
    if any(gap.mean + gap.margin < 0 for gap in gaps):
        return "fails"
    return "holds" if all(gap.mean - gap.margin > 0 for gap in gaps) else "undecided"


def exact_verdict(holds: Any) -> str:
    """The verdict on a claim that has no interval."""
    return "holds" if holds else "fails"


def beats(source: str, claim: str, gaps: Mapping[str, Estimate]) -> Claim:
    """The claim that something earns more than each of some others, from its gains over them."""
    gains = "; ".join(f"over {name} {plus_minus(gap, '+')}" for name, gap in gaps.items())
    return Claim(source, claim, verdict_of(*gaps.values()), f"gain {gains}")


def plus_minus(value: Estimate, sign: str = "") -> str:
    """A mean with its 95% interval."""
    mean, margin = float(value.mean), float(value.margin)
    if math.isnan(mean):
        return "no mean"
    digits = 0 if max(abs(mean), margin) >= 100 else 2
    return f"{mean:{sign},.{digits}f} ± {margin:,.{digits}f}"


def cells(rows: Sequence[Row], *names: str) -> list[list[str]]:
    """Some columns of rows, as a reader sees them."""
    return [[number(row[name]) for name in names] for row in rows]
