"""A mean of the skills study beside what others have measured, as all its sections report it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from jaxopts.results.statistics import Estimate
from jaxopts.results.summary import interval
from jaxopts.results.wording import number
from jaxopts.studies.study import Claim, Findings, Table, plus_minus

_ERRORS = 1.96
"""The standard errors in half of a reference's 95% interval."""


class Quantity(NamedTuple):
    """What was measured, and what others have found.

    Attributes:
        reference: the mean of an independent implementation, and its standard error; or None.
        published: the paper's mean, or None.
    """

    domain: str
    agent: str
    options: str
    metric: str
    reference: tuple[float, float] | None = None
    published: float | None = None


class Result(NamedTuple):
    """A case's mean, which is only a lower bound if some of its runs were `unfinished`."""

    case: Quantity
    value: Estimate
    runs: int
    unfinished: int = 0

    @property
    def text(self) -> str:
        """The mean, for a reader."""
        if self.unfinished == self.runs:
            return f"> {float(self.value.mean):,.0f}"
        return f"≥ {plus_minus(self.value)}" if self.unfinished else plus_minus(self.value)


def section(
    source: str,
    title: str,
    results: Mapping[str, Result],
    claims: Sequence[Claim],
    figures: Mapping[str, Callable[[], Figure]],
) -> Findings:
    """A paper's findings, with a row for each labelled result. All intervals are of 95%."""
    header = ["case", "jaxopts", "reference", "published", "runs"]
    lines = [
        [label, each.text, _reference(each.case), number(each.case.published), f"{each.runs:,}"]
        for label, each in results.items()
    ]
    rows = [
        {"source": source, "domain": case.domain, "agent": case.agent, "options": case.options}
        | {"metric": case.metric, "runs": runs, "unfinished": unfinished}
        | interval(value)
        | dict(zip(("reference", "reference_error"), case.reference or (None, None), strict=True))
        | {"published": case.published}
        for case, value, runs, unfinished in results.values()
    ]
    table = Table(f"{title} ({source})", header, lines)
    return Findings(tables=[table], claims=claims, csv={"table": rows}, figures=figures)


def _reference(case: Quantity) -> str:
    if case.reference is None:
        return ""
    mean, error = case.reference
    digits = 0 if mean >= 100 else 2
    return f"{mean:,.{digits}f} ± {_ERRORS * error:,.{digits}f}"
