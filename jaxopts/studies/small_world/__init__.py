"""Table 1 and Figure 4 of *Learning in a Small World* (Chaganty, Gaur and Ravindran 2012)."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import partial

from scipy import special

from jaxopts.discovery.betweenness import bottlenecks
from jaxopts.plots.means import curves
from jaxopts.results.summary import Row, Summary
from jaxopts.studies.study import Claim, Findings, Study, Table, beats, cells, exact_verdict
from jaxopts.studies.workspace import Datasets, Spec, Workspace
from jaxopts.sweeps.spec.names import DOMAINS

EXPONENTS = {"open-grid": 4.0, "four-rooms": 2.0, "taxi": 0.75}

BOTH = "betweenness+small-world"

PUBLISHED = {
    "open-grid": {"none": -31820, "random": -31230, "betweenness": -18280, "small-world": -14240},
    "four-rooms": {
        "none": -1270,
        "random": -10760,
        "betweenness": -8940,
        "small-world": 8540,
        BOTH: 20500,  # read off Figure 4
    },
    "taxi": {"none": -16900, "random": -18830, "betweenness": 80480, "small-world": 660},
}

PROTOCOL: Spec = {
    "steps": 40_000,
    "discount": 0.9,
    "agent": {"name": "macro-q", "alpha": 0.1, "epsilon": 0.01},
}

_OPTIONS = 200
_RUNS_PER_CELL = 400
_REPRODUCED = "The published returns are reproduced"
REMARK = """This is the algorithm as the paper states it, but with no target one hop away. The
authors' code differs from it in ways that explain much of the gap.
See docs/studies/small-world.md."""

RANKINGS = (
    ("§5.1", "open-grid", "small-world", ("none", "random", "betweenness")),
    ("§5.1", "four-rooms", "small-world", ("none", "random", "betweenness")),
    ("§5.1", "taxi", "betweenness", ("small-world",)),
    ("Table 1", "taxi", "small-world", ("none", "random")),
    ("Table 1", "four-rooms", "none", ("random", "betweenness")),
    ("Figure 4", "four-rooms", BOTH, ("none", "random", "betweenness", "small-world")),
)
"""Where the paper finds that, in a domain, one scheme earns more than each of some others."""


@dataclasses.dataclass(kw_only=True)
class SmallWorld(Study):
    """Runs every goal, with at least 400 runs in each cell; a quick run has 10 goals × 4 agents.

    With `tasks` that many goals are drawn, and as in the paper a task's agents share one set.
    """

    flags = (*Study.flags, "tasks", "agents")
    tasks: int | None = None
    agents: int | None = None

    def run(self, workspace: Workspace) -> Findings:
        """Table 1, the learning curves, and the paper's rankings."""
        return _findings(workspace.sweep({name: self.spec(name) for name in EXPONENTS}))

    def spec(self, domain: str) -> Spec:
        """The sweep of one domain's column."""
        tasks, agents = self.tasks, self.agents
        if self.quick:
            tasks, agents = tasks or 10, agents or 4
        world = DOMAINS[domain]()
        left = _OPTIONS - len(bottlenecks("betweenness", world.dynamics))
        # An interval within tasks needs at least two runs of each.
        seeds = agents or max(2, math.ceil(_RUNS_PER_CELL / (tasks or len(world.goals))))
        small_world = {"name": "small-world", "r": EXPONENTS[domain], "count": _OPTIONS}
        return PROTOCOL | {
            "tasks": tasks or "all",
            "seeds": seeds,
            "seed": self.seed,
            "agents_per_set": seeds if tasks else 1,
            "domain": {"name": domain},
            "options": [
                {"name": "none"},
                {"name": "random", "count": _OPTIONS},
                {"name": "neighbour", "count": _OPTIONS},
                {"name": "betweenness"},
                small_world,
                {"parts": [{"name": "betweenness"}, small_world | {"count": left}]},
            ],
        }


def _findings(datasets: Datasets) -> Findings:
    summaries = {name: Summary(dataset) for name, dataset in datasets.items()}
    rows = [
        row | {"published": PUBLISHED[row["domain"]].get(row["options"])}
        for summary in summaries.values()
        for row in summary.rows
    ]
    claims = []
    for source, domain, winner, losers in RANKINGS:
        summary = summaries[domain]
        gaps = {n: summary.difference(summary.find(winner), summary.find(n)) for n in losers}
        claims.append(beats(source, f"On {domain}, {winner} beats {', '.join(losers)}", gaps))
    stems = {
        name: f"figure-4-{name}" if name == "four-rooms" else f"curves-{name}" for name in datasets
    }
    heads = {name: name for name in ("domain", "options", "runs")}
    return Findings(
        tables=[in_thousands("Table 1: total reward in 40,000 steps", rows, heads, texts=2)],
        claims=[judge_values("Table 1", rows), *claims],
        remark=REMARK,
        csv={"table": rows},
        figures={stems[name]: partial(curves, each) for name, each in summaries.items()},
        netcdf=datasets,
    )


def judge_values(source: str, rows: Sequence[Row]) -> Claim:
    """Whether no more published values lie outside their rows' intervals than chance explains."""
    printed = [row for row in rows if row["published"] is not None]
    outside = sum(not row["low"] <= row["published"] <= row["high"] for row in printed)
    verdict = exact_verdict(special.bdtrc(outside - 1, len(printed), 0.05) >= 0.025)
    if any(math.isnan(row["low"]) for row in printed):
        return Claim(source, _REPRODUCED, "undecided", "too few runs for intervals")
    evidence = f"{outside} of {len(printed)} lie outside the measured 95% intervals"
    return Claim(source, _REPRODUCED, verdict, evidence)


def in_thousands(title: str, rows: Sequence[Row], heads: Mapping[str, str], texts: int) -> Table:
    """Some columns under their `heads`, then the means, intervals and published values."""

    def numbers(row: Row) -> list[str]:
        mean, low, high, published = (
            "" if row[name] is None else f"{row[name] / 1000:.2f}"
            for name in ("mean", "low", "high", "published")
        )
        return [mean, f"[{low}, {high}]", published]

    header = [*heads.values(), "measured", "95% interval", "published"]
    lines = [[*cells([row], *heads)[0], *numbers(row)] for row in rows]
    return Table(f"{title}, in thousands", header, lines, texts)
