"""The paper's §6: do small-world options help if they are added on the fly, at no extra budget?"""

import numpy as np

from jaxopts.plots.comparison import Series, compare
from jaxopts.results.summary import Summary, interval
from jaxopts.studies.small_world import PROTOCOL
from jaxopts.studies.study import Findings, Table, beats, plus_minus
from jaxopts.studies.workspace import Spec

_STEM, _GOALS = "on-the-fly", 10
_ON_THE_FLY, _RESET, _KEPT = "on the fly", "MacroQ, reset", "MacroQ, kept"
_LINES = {  # each one's method, and whether it keeps its memory
    _ON_THE_FLY: ("small-world-q", True),
    _RESET: ("macro-q", False),
    _KEPT: ("macro-q", True),
    "path options, reset": ("path options", False),
}


def spec(quick: bool, seed: int) -> Spec:
    """A run meets ten goals, each for as long as a run of Table 1. It starts on every goal."""
    agent, path_options = PROTOCOL["agent"], {"name": "small-world", "r": 0.75}
    return {
        "steps": _GOALS * PROTOCOL["steps"],
        "discount": PROTOCOL["discount"],
        "points": _GOALS,
        "tasks": 32 if quick else "all",
        "seeds": 1 if quick else 2,
        "seed": seed,
        "domain": "four-rooms",
        "transfer": {"steps": PROTOCOL["steps"], "keep": [True, False]},
        "method": [
            {"label": "small-world-q", "agent": agent | {"name": "small-world-q"}},
            {"label": "macro-q", "agent": agent},
            {"label": "path options", "agent": agent, "options": path_options},
        ],
    }


def findings(summary: Summary) -> Findings:
    """What each agent earns on each goal in turn, and whether the options repay themselves."""
    known = [(config.method, config.parameters["transfer.keep"]) for config in summary.configs]
    numbers = {label: known.index(line) for label, line in _LINES.items()}
    gains = {label: summary.difference(numbers[_ON_THE_FLY], n) for label, n in numbers.items()}
    by_goal = np.diff(summary.dataset.curve.values.astype(float), prepend=0)
    series = [
        Series(
            label,
            range(1, _GOALS + 1),
            [summary.mean(by_goal[number, ..., goal], number) for goal in range(_GOALS)],
        )
        for label, number in numbers.items()
    ]
    table = Table(
        f"§6: total reward over {_GOALS} goals of {PROTOCOL['steps']:,} steps each",
        ["agent", "measured", "gain of options on the fly"],
        [
            [label, plus_minus(summary.scores[n]), plus_minus(gains[label], "+") if row else ""]
            for row, (label, n) in enumerate(numbers.items())
        ],
    )
    rows = [
        {"agent": label, **interval(summary.scores[number])}
        | {f"gain_{column}": value for column, value in interval(gains[label]).items()}
        for label, number in numbers.items()
    ]
    claim = "Options added on the fly beat MacroQ, whether it keeps its memory or not"
    axes = "Goal, in order", "Reward on that goal"
    return Findings(
        tables=[table],
        claims=[beats("§6", claim, {label: gains[label] for label in (_RESET, _KEPT)})],
        csv={_STEM: rows},
        figures={_STEM: lambda: compare({"four-rooms": series}, *axes)},
    )
