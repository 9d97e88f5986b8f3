"""The contract of a study, what it gives, and the verdicts and cells that all studies use."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from matplotlib.figure import Figure

from jaxopts.results.statistics import Estimate
from jaxopts.results.summary import Row
from jaxopts.results.wording import number
from jaxopts.studies.workspace import Datasets, Workspace


@dataclasses.dataclass(kw_only=True)
class Study(abc.ABC):
    """An experiment, with the flags that it was given. Making one refuses bad flags.

    Attributes:
        flags: the fields that the command line may set. A study with more is a dataclass too.
    """

    flags: ClassVar[tuple[str, ...]] = ("quick", "seed")
    quick: bool = False
    seed: int = 0

    @abc.abstractmethod
    def run(self, workspace: Workspace) -> "Findings":
        """Computes and judges. What it hands to the workspace is shared out, and kept."""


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
    figures: Mapping[str, Callable[[], Figure]] = dataclasses.field(default_factory=dict)
    netcdf: Datasets = dataclasses.field(default_factory=dict)


def joined(*parts: Findings, remark: str = "") -> Findings:
    """The findings of a study's parts, in order. Rows for the same file follow one another."""
    stems = dict.fromkeys(stem for part in parts for stem in part.csv)
    return Findings(
        tables=[table for part in parts for table in part.tables],
        claims=[claim for part in parts for claim in part.claims],
        remark=remark,
        csv={stem: [row for part in parts for row in part.csv.get(stem, ())] for stem in stems},
        figures={stem: draw for part in parts for stem, draw in part.figures.items()},
        netcdf={stem: dataset for part in parts for stem, dataset in part.netcdf.items()},
    )


def verdict_of(*gaps: Estimate) -> str:
    """That each gap is positive holds if all their intervals are, and fails if any is negative."""
    if any(gap.mean + gap.margin < 0 for gap in gaps):
        return "fails"
    return "holds" if all(gap.mean - gap.margin > 0 for gap in gaps) else "undecided"


def exact_verdict(holds: bool) -> str:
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
