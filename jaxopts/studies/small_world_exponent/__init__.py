"""Figure 5 of *Learning in a Small World*, and its open question: how to choose the exponent r."""

from collections.abc import Mapping
from typing import Any

from jaxopts.plots.comparison import Series, compare
from jaxopts.results.summary import Row, Summary, interval
from jaxopts.studies.small_world import PROTOCOL, REMARK, judge_values, thousands
from jaxopts.studies.small_world import targets as small_world_targets
from jaxopts.studies.study import Claim, Datasets, Findings, Specs, Table, beats, cells
from jaxopts.sweeps.spec.names import DOMAINS

# Read off the figure.
PUBLISHED = {0: -11.2, 0.5: 25.4, 0.75: 25.9, 1: 22.4, 1.5: 25, 2: 17.4, 3: 7.2, 4: 2.2, 6: 1.2}

_MAPS: dict[str, dict[str, Any]] = {
    "four-rooms": {"name": "four-rooms"},
    "rooms-4x4": {"name": "rooms", "per_side": 4},
    "rooms-10x10": {"name": "rooms", "per_side": 10},
}
_RUNS = {"four-rooms": 416, "rooms-4x4": 128, "rooms-10x10": 48}
_EXPONENTS, _DISCOUNTS = [-1, 0, 0.5, 1, 1.5, 2, 3, 4], [0.9, 0.99]
_STEPS_PER_STATE = 400
_SMALL_WORLD, _RANK = "small-world", "rank"


def specs(quick: bool = False, seed: int = 0) -> Specs:
    """Runs Figure 5, the rules for targets, and three sizes of map.

    A quick run has two sizes, and a quarter of their runs.
    """
    options = ["none", {"name": _SMALL_WORLD, "r": [*PUBLISHED]}]
    figure_5 = {
        "seeds": 2 if quick else 8,
        "seed": seed,
        "domain": "four-rooms",
        "options": options,
    }
    sizes = {name: _spec(name, quick, seed) for name in [*_MAPS][: 2 if quick else 3]}
    return {"figure-5": PROTOCOL | figure_5} | sizes | small_world_targets.specs(quick, seed)


def findings(datasets: Datasets) -> Findings:
    """Figure 5, the best r on each map, and the rules for targets."""
    sizes = {name: Summary(datasets[name]) for name in _MAPS if name in datasets}
    summary, targets = Summary(datasets["figure-5"]), small_world_targets.findings(datasets)
    rows = [
        row | {"published": 1000 * PUBLISHED[r] if (r := row["options.r"]) is not None else None}
        for row in summary.rows
    ]
    bests = [_best(name, sizes[name], discount) for name in sizes for discount in _DISCOUNTS]
    growths = [_growth(sizes, bests, discount) for discount in _DISCOUNTS]
    every_size = [row | {"domain": name} for name in sizes for row in sizes[name].rows]
    panels = {f"{name}, {_states(name):,} states": _gains(size) for name, size in sizes.items()}
    return Findings(
        tables=[*_tables(rows, bests), *targets.tables],
        claims=[
            judge_values("Figure 5", rows),
            *_claims(summary, sizes),
            *growths,
            *targets.claims,
        ],
        remark=REMARK,
        csv={"table": rows, "best-r": bests, "sizes": every_size, **targets.csv},
        figures={
            "figure-5": lambda: compare(
                {"four-rooms": _scores(summary)}, "Exponent r", "Total reward"
            ),
            "best-r": lambda: compare(panels, "Exponent r", "Gain over no options"),
        },
    )


def _states(name: str) -> int:
    parameters = dict(_MAPS[name])
    return DOMAINS[parameters.pop("name")](**parameters).num_states


def _spec(name: str, quick: bool, seed: int) -> dict[str, Any]:
    """As in the paper's §3, every state gets an option. A run's steps grow with the states."""
    options = {"name": _SMALL_WORLD, "count": _states(name)}
    return PROTOCOL | {
        "steps": _STEPS_PER_STATE * _states(name),
        "tasks": _RUNS[name] // (4 if quick else 1),
        "seed": seed,
        "discount": _DISCOUNTS,
        "domain": _MAPS[name],
        "options": [
            {"name": "none"},
            options | {"r": _EXPONENTS},
            options | {"label": _RANK, "by": "rank", "r": 1},
        ],
    }


def _best(name: str, summary: Summary, discount: float) -> Row:
    """The best r, and the range of those whose paired difference from it may be zero."""
    numbers = {r: summary.find(_SMALL_WORLD, r=r, discount=discount) for r in _EXPONENTS}
    best = _EXPONENTS[[*numbers.values()].index(summary.ranked(numbers.values())[0])]
    gaps = {r: summary.difference(numbers[best], number) for r, number in numbers.items()}
    rivals = [r for r, gap in gaps.items() if not gap.mean - gap.margin > 0]
    row = {"domain": name, "states": _states(name), "discount": discount, "best_r": best}
    row |= {"low_r": min(rivals), "high_r": max(rivals)}
    none = summary.find("none", discount=discount)
    for label, number in (("best", numbers[best]), (_RANK, summary.find(_RANK, discount=discount))):
        gain = interval(summary.difference(number, none))
        row |= {f"{label}_gain_{column}": value for column, value in gain.items()}
    return row


def _tables(rows: list[Row], bests: list[Row]) -> list[Table]:
    def gain(row: Row, label: str) -> str:
        mean = row[f"{label}_gain_mean"]
        return f"{mean / 1000:+.1f} ± {(row[f'{label}_gain_high'] - mean) / 1000:.1f}"

    return [
        Table(
            "Figure 5: total reward in 40,000 steps on four rooms, in thousands",
            ["options", "r", "measured", "95% interval", "published"],
            [[*cells([row], "options", "options.r")[0], *thousands(row)] for row in rows],
        ),
        Table(
            "The best r, and gains over no options in thousands",
            ["map", "states", "γ", "best r", "as good", "its gain", "by rank, r = 1"],
            [
                [
                    *cells([row], "domain", "states", "discount", "best_r")[0],
                    f"[{row['low_r']}, {row['high_r']}]",
                    gain(row, "best"),
                    gain(row, _RANK),
                ]
                for row in bests
            ],
        ),
    ]


def _claims(summary: Summary, sizes: Mapping[str, Summary]) -> list[Claim]:
    def gap(first: float, second: float) -> Any:
        return summary.difference(*(summary.find(_SMALL_WORLD, r=r) for r in (first, second)))

    def over(label: str, parameters: Row, other: Row, other_label: str) -> dict[str, Any]:
        return {
            f"{'r = 2' if other else other_label} on {name} at γ = {discount}": size.difference(
                size.find(label, discount=discount, **parameters),
                size.find(other_label, discount=discount, **other),
            )
            for name, size in sizes.items()
            for discount in _DISCOUNTS
        }

    steps = ((1.5, 2), (2, 3), (3, 4))
    declines = {f"r = {high} by r = {low}": gap(low, high) for low, high in steps}
    longer = over(_SMALL_WORLD, {"r": 1}, {"r": 2}, _SMALL_WORLD)
    return [
        beats("§5.2", "Past r = 1.5 the reward drops steadily", declines),
        beats("§5.2", "There is a peak: r = 0.75 beats r = 0", {"r = 0": gap(0.75, 0)}),
        beats("§5.2", "Longer options are preferred: r = 1 beats r = 2 on every map", longer),
        beats("§6", "Options drawn by rank beat none on every map", over(_RANK, {}, {}, "none")),
    ]


def _growth(sizes: Mapping[str, Summary], bests: list[Row], discount: float) -> Claim:
    """On the smallest map and on the largest, its own best r must beat the other's."""
    small, *_, large = (row for row in bests if row["discount"] == discount)
    claim = f"At γ = {discount}, the best r is higher on the largest map than on the smallest"
    gaps = {}
    for own, other in ((small, large), (large, small)):
        size, exponents = sizes[own["domain"]], (own["best_r"], other["best_r"])
        numbers = (size.find(_SMALL_WORLD, r=r, discount=discount) for r in exponents)
        name = "r = {1} by r = {0} on {2}".format(*exponents, own["domain"])
        gaps[name] = size.difference(*numbers)
    found = beats("§6", claim, gaps)
    reversed_ = found.verdict == "holds" and large["best_r"] < small["best_r"]
    return found._replace(verdict="fails") if reversed_ else found


def _scores(summary: Summary) -> list[Series]:
    scores = [summary.scores[summary.find(_SMALL_WORLD, r=r)] for r in PUBLISHED]
    return [
        Series(_SMALL_WORLD, [*PUBLISHED], scores, [1000 * value for value in PUBLISHED.values()]),
        Series("none", None, [summary.scores[summary.find("none")]]),
    ]


def _gains(summary: Summary) -> list[Series]:
    series = []
    for discount in _DISCOUNTS:
        none, by_rank = (summary.find(label, discount=discount) for label in ("none", _RANK))
        by_r = summary.matching(_SMALL_WORLD, discount=discount)
        series += [
            Series(f"γ = {discount}", _EXPONENTS, [summary.difference(n, none) for n in by_r]),
            Series(f"γ = {discount}, by rank", None, [summary.difference(by_rank, none)]),
        ]
    return series
