"""Table 1's small-world row under each rule for which states may be an option's target.

It is a part of the study `small-world-exponent`.
"""

from jaxopts.results.summary import Row, Summary
from jaxopts.studies.small_world import EXPONENTS, PUBLISHED, table_1_spec, thousands
from jaxopts.studies.study import Datasets, Findings, Specs, Table, beats

_DEFAULT, _PAPER, _AUTHORS = "d ≥ 2", "d ≥ 1", "2 ≤ d ≤ 16^(1/r)"
_RULES: dict[str, dict[str, int]] = {_DEFAULT: {}, _PAPER: {"nearest": 1}, _AUTHORS: {"cutoff": 16}}


def specs(quick: bool, seed: int) -> Specs:
    """Table 1's runs, for each rule."""
    return {
        f"targets-{name}": table_1_spec(name, *((10, 4) if quick else (None, None)))
        | {
            "seed": seed,
            "options": [
                {"name": "small-world", "label": label, "r": r} | rule
                for label, rule in _RULES.items()
            ],
        }
        for name, r in EXPONENTS.items()
    }


def findings(datasets: Datasets) -> Findings:
    """What each rule earns, and whether the default beats the other two."""
    summaries = {name: Summary(datasets[f"targets-{name}"]) for name in EXPONENTS}
    rows: list[Row] = [
        row | {"published": PUBLISHED[name]["small-world"]}
        for name, summary in summaries.items()
        for row in summary.rows
    ]
    table = Table(
        "Table 1's small-world options by the distance d to their targets, in thousands",
        ["domain", "targets", "measured", "95% interval", "published"],
        [[row["domain"], row["options"], *thousands(row)] for row in rows],
        text_columns=2,
    )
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
    return Findings(tables=[table], claims=claims, csv={"targets": rows}, figures={})
