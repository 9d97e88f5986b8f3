"""Table 1's small-world row under each rule for which states may be an option's target."""

from jaxopts.results.summary import Row, Summary
from jaxopts.studies.small_world import EXPONENTS, PUBLISHED, SmallWorld, in_thousands
from jaxopts.studies.study import Findings, beats
from jaxopts.studies.workspace import Datasets, Specs

_DEFAULT, _PAPER, _AUTHORS = "d ≥ 2", "d ≥ 1", "2 ≤ d ≤ 16^(1/r)"
_RULES: dict[str, dict[str, int]] = {_DEFAULT: {}, _PAPER: {"nearest": 1}, _AUTHORS: {"cutoff": 16}}


def specs(quick: bool, seed: int) -> Specs:
    """Table 1's runs, for each rule."""
    specs = {}
    for name, r in EXPONENTS.items():
        rules = [{"name": "small-world", "label": key, "r": r} | _RULES[key] for key in _RULES]
        specs[f"targets-{name}"] = SmallWorld(quick=quick, seed=seed).spec(name) | {
            "options": rules
        }
    return specs


def findings(datasets: Datasets) -> Findings:
    """What each rule earns, and whether the default beats the other two."""
    summaries = {name: Summary(datasets[f"targets-{name}"]) for name in EXPONENTS}
    rows: list[Row] = [
        row | {"published": PUBLISHED[name]["small-world"]}
        for name, summary in summaries.items()
        for row in summary.rows
    ]
    title = "Table 1's small-world options by the distance d to their targets"
    table = in_thousands(title, rows, {"domain": "domain", "options": "targets"}, texts=2)
    claims = [
        beats(
            "§3",
            f"Targets at {_DEFAULT} beat those at {rule}, as in {origin}",
            {
                f"them on {name}": summary.difference(summary.find(_DEFAULT), summary.find(rule))
                for name, summary in summaries.items()
            },
        )
        for rule, origin in ((_PAPER, "the paper"), (_AUTHORS, "the authors' code"))
    ]
    return Findings(tables=[table], claims=claims, csv={"targets": rows})
