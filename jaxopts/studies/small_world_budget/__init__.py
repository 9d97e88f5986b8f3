"""Figure 6 of *Learning in a Small World*: options learnt on a budget, in four rooms."""

from typing import Any

import jax
import numpy as np

from jaxopts.analysis.audit import audit
from jaxopts.domains.built_in.four_rooms import four_rooms
from jaxopts.plots.comparison import Series, compare
from jaxopts.results.summary import Row, Summary
from jaxopts.studies.small_world import PROTOCOL, REMARK, judge_values, thousands
from jaxopts.studies.small_world_budget import on_the_fly as small_world_on_the_fly
from jaxopts.studies.study import Claim, Datasets, Findings, Specs, Table, beats, cells
from jaxopts.sweeps.spec.names import METHODS

PUBLISHED = {  # read off the figure
    ("learnt-small-world", 10**6): -22_800,
    ("learnt-small-world", 10**7): -5_400,
    ("small-world", None): 27_800,
    ("learnt-betweenness", 10**6): -36_600,
    ("learnt-betweenness", 10**7): -32_300,
    ("betweenness", None): -7_300,
}

_LEARNT = ("learnt-small-world", "learnt-betweenness")
_BUDGETS = [10**5, 10**6, 10**7]


def specs(quick: bool = False, seed: int = 0) -> Specs:
    """Scores ten sets of each kind on every goal; a quick run has four, and no budget of 10⁷."""
    options = ["none", {"name": "small-world", "r": 0.75}, "betweenness"]
    options += [{"name": name, "budget": _BUDGETS[: 2 if quick else 3]} for name in _LEARNT]
    spec = {"seeds": 4 if quick else 10, "seed": seed, "domain": "four-rooms", "options": options}
    return {"four-rooms": PROTOCOL | spec} | small_world_on_the_fly.specs(quick, seed)


def measure(seed: int = 0) -> dict[str, Any]:
    """Audits one more set of each kind."""
    return {"audits": [_audit(name, budget, seed) for name in _LEARNT for budget in _BUDGETS[:2]]}


def findings(datasets: Datasets, audits: list[Row]) -> Findings:
    """Figure 6, what beats what on each budget, and options that have no budget of their own."""
    summary, on_the_fly = Summary(datasets["four-rooms"]), small_world_on_the_fly.findings(datasets)
    budgets = [budget for budget in _BUDGETS if summary.matching(_LEARNT[0], budget=budget)]
    rows = [
        row | {"published": PUBLISHED.get((row["options"], row["options.budget"]))}
        for row in summary.rows
    ]
    tables = [
        Table(
            "Figure 6: total reward in 40,000 steps, in thousands",
            ["options", "budget", "measured", "95% interval", "published"],
            [[*cells([row], "options", "options.budget")[0], *thousands(row)] for row in rows],
        ),
        Table(
            "The audit of one more set of each kind",
            ["options", "budget", "traps", "longest expected duration"],
            cells(audits, *audits[0]),
        ),
    ]
    panels = {"four-rooms": _series(summary, budgets)}
    return Findings(
        tables=[*tables, *on_the_fly.tables],
        claims=[judge_values("Figure 6", rows), *_claims(summary, budgets), *on_the_fly.claims],
        remark=REMARK,
        csv={"table": rows, "audit": audits, **on_the_fly.csv},
        figures={
            "figure-6": lambda: compare(panels, "Budget, in steps", "Total reward", log="x"),
            **on_the_fly.figures,
        },
    )


def _audit(name: str, budget: int, seed: int) -> Row:
    world = four_rooms()
    found = audit(world, METHODS[name](jax.random.key(seed), world, budget=budget))
    traps, longest = len(found.traps) + len(found.endless), float(np.nanmax(found.durations))
    return {"options": name, "budget": budget, "traps": traps, "longest_duration": longest}


def _claims(summary: Summary, budgets: list[int]) -> list[Claim]:
    def wins(source: str, budget: int, other: str) -> Claim:
        first = summary.find(_LEARNT[0], budget=budget)
        second = summary.find(other, **({"budget": budget} if other in _LEARNT else {}))
        claim = f"On a budget of {budget:,} steps, {_LEARNT[0]} beats {other}"
        return beats(source, claim, {other: summary.difference(first, second)})

    return [
        *(wins("§5.3", budget, _LEARNT[1]) for budget in budgets),
        wins("§5.3", budgets[-1], "betweenness"),
        *(wins("§4", budget, "none") for budget in budgets),
    ]


def _series(summary: Summary, budgets: list[int]) -> list[Series]:
    series = [
        Series(
            name,
            budgets,
            [summary.scores[summary.find(name, budget=budget)] for budget in budgets],
            [PUBLISHED.get((name, budget)) for budget in budgets],
        )
        for name in _LEARNT
    ]
    for name in ("small-world", "betweenness", "none"):
        score, published = summary.scores[summary.find(name)], PUBLISHED.get((name, None))
        series.append(Series(name, None, [score], [published]))
    return series
