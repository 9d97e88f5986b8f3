"""The tables, claims and figures of the entries' results."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from jaxopts.plots.comparison import draw_bars, name_rows
from jaxopts.plots.style import colours
from jaxopts.results.statistics import Estimate, holm, mean_of
from jaxopts.results.summary import Row, interval, paired_test
from jaxopts.studies.leaderboard.entry import (
    BASELINE,
    BOARDS,
    CONTENDERS,
    CONTROL,
    METRICS,
    PLAIN,
    POINTS,
    STEPS,
    board_named,
)
from jaxopts.studies.study import Claim, Findings, Table, beats, plus_minus

_TOTAL, _CHARGED = "total_reward", "charged_reward"
_TASKS_SERVED = 1000
_REMARK = f"""Early and final reward are those of the first and the last tenth of {STEPS:,} steps.
The charged reward spreads the steps of discovery over {_TASKS_SERVED:,} tasks. Those steps leave
out what a method reads from the true model; see docs/studies/leaderboard.md."""


def findings(entries: Sequence[xr.Dataset]) -> Findings:
    """Each method at its best, and its gain over no options."""
    results = [each.sel(agent=agent) for each in entries for agent in each.agent.values]
    names = [name for name in BOARDS if any(result.domain == name for result in results)]
    boards = [_Standings([each for each in results if each.domain == name]) for name in names]
    remark = _REMARK
    if any(result.reward.isnull().any() for result in results):
        remark += "\nAn entry has no score if any run was stranded in a state with no choice."
    return Findings(
        tables=[board.table() for board in boards],
        claims=[claim for board in boards for claim in board.claims()],
        remark=remark,
        csv={
            "table": [row for board in boards for row in board.scores()],
            "differences": [row for board in boards for row in board.differences()],
            "search": [row for result in results for row in _trials(result)],
        },
        figures={f"leaderboard-{board.name}": board.figure for board in boards},
    )


def without_task_effects(scores: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Scores as if all their tasks were equally hard, around the mean of the tasks' means.

    Groups of runs with different tasks can then serve as replicates. A task's own mean takes up
    some of its runs' spread, so the rest is widened by as much.
    """
    numbers = np.unique(tasks, return_inverse=True)[1].reshape(scores.shape)
    means = np.bincount(numbers.ravel(), scores.ravel()) / np.bincount(numbers.ravel())
    widening = np.sqrt(scores.size / (scores.size - len(means)))
    return means.mean() + widening * (scores - means[numbers])


class _Standings:
    """One board's results, each for a method and an agent, with the highest total first.

    A stranded run's rewards are NaN, so its entry has no score and comes last.
    """

    def __init__(self, results: Sequence[xr.Dataset]) -> None:
        self.name = results[0].domain
        self.results = sorted(results, key=lambda r: np.nan_to_num(-self.score(r).mean, nan=np.inf))
        self.plain, self.control = (
            next(r for r in results if (r.options, r.agent) == (options, PLAIN))
            for options in (BASELINE.label, CONTROL.label)
        )
        self.rivals = [result for result in self.results if result is not self.plain]

    def rewards(self, result: xr.Dataset, metric: str) -> np.ndarray:
        """Each replicate's mean. A step of discovery costs what Q-learning's last steps earn."""
        if metric != _CHARGED:
            rewards = result.reward.sel(metric=metric).values
            return without_task_effects(rewards, result.goal.values).mean(axis=1)
        price = self.rewards(self.plain, "final_reward").mean() / (STEPS / POINTS)
        return self.rewards(result, _TOTAL) - price * int(result.discovery_steps) / _TASKS_SERVED

    def score(self, result: xr.Dataset, metric: str = _TOTAL) -> Estimate:
        return mean_of(self.rewards(result, metric))

    def gain(self, result: xr.Dataset, other: xr.Dataset, metric: str = _TOTAL) -> Estimate:
        return mean_of(self.rewards(result, metric) - self.rewards(other, metric))

    def tests(self, results: Sequence[xr.Dataset], other: xr.Dataset, metric: str) -> list[Row]:
        """Paired tests against one result, whose p-values are adjusted for their number."""
        rows = [paired_test(self.gain(result, other, metric)) for result in results]
        for row, p in zip(rows, holm(np.array([row["p"] for row in rows])), strict=True):
            effect = "helps" if row["mean"] > 0 else "hurts"
            effect = "stranded" if math.isnan(row["mean"]) else effect if p < 0.05 else "unclear"
            row |= {"p_holm": float(p), "effect": effect}
        return rows

    def scores(self) -> Iterator[Row]:
        for result in self.results:
            values = {name: interval(self.score(result, name)) for name in (*METRICS, _CHARGED)}
            values["discovery_steps"] = dict.fromkeys(values[_TOTAL], int(result.discovery_steps))
            for metric, value in values.items():
                counts = {"metric": metric, "runs": result.reward[0].size}
                yield _setting(result) | counts | value | {"published": None}

    def differences(self) -> Iterator[Row]:
        for metric in (*METRICS, _CHARGED):
            tests = self.tests(self.rivals, self.plain, metric)
            for result, test in zip(self.rivals, tests, strict=True):
                yield _setting(result) | {"metric": metric} | test

    def table(self) -> Table:
        tests = iter(self.tests(self.rivals, self.plain, _TOTAL))

        def row_of(result: xr.Dataset) -> list[str]:
            best, is_rival = result.isel(trial=0), result is not self.plain
            value = "None" if np.isnan(best.value) else f"{float(best.value):g}"
            return [
                result.options,
                str(result.agent.values),
                f"{result.parameter} = {value}" if result.parameter else "",
                *(f"{float(best[name]):g}" for name in ("alpha", "epsilon")),
                *(_whole(self.score(result, metric)) for metric in METRICS[:2]),
                plus_minus(self.score(result)),
                plus_minus(self.gain(result, self.plain), "+") if is_rival else "",
                next(tests)["effect"] if is_rival else "",
                f"{int(result.discovery_steps):,}",
                _whole(self.score(result, _CHARGED)),
            ]

        header = ["options", "agent", "parameter", "α", "ε", "early", "final", "total", "gain", ""]
        runs = self.plain.reward[0].size
        kind = "held-out runs" if board_named(self.name).holds_out else "runs on the training goal"
        title = f"{self.name}: reward in {runs} {kind}, and the gain over no options"
        rows = [*map(row_of, self.results)]
        return Table(title, [*header, "discovery steps", "charged"], rows, text_columns=3)

    def claims(self) -> Iterator[Claim]:
        with_options = [result for result in self.results if result["size"] > 0]
        for other, words in ((self.plain, "none"), (self.control, "only pruning idle actions")):
            effects = [row["effect"] for row in self.tests(with_options, other, _TOTAL)]
            winners = [
                r.options for r, e in zip(with_options, effects, strict=True) if e == "helps"
            ]
            verdict = "holds" if winners else "undecided" if "unclear" in effects else "fails"
            evidence = f"better: {', '.join(dict.fromkeys(winners)) or 'none'}"
            claim = f"On {self.name}, some options earn more than {words}"
            yield Claim("leaderboard", claim, verdict, evidence)
        searchers = [each.label for each in CONTENDERS if each.searches]
        if own := [result for result in self.results if result.options in searchers]:
            gains = {
                f"{other.options} with {other.agent.values}": self.gain(own[0], other)
                for other in self.results
                if other.options != own[0].options and np.isfinite(other.reward).all()
            }
            closest = min(gains, key=lambda name: gains[name].mean - gains[name].margin)
            shown = dict.fromkeys([next(iter(gains)), closest])
            claim = f"On {self.name}, {own[0].options} earns more than every other entry"
            yield beats("leaderboard", claim, {name: gains[name] for name in shown})

    def figure(self) -> Figure:
        """The gains: a panel for each metric, a row for each method, a colour for each agent."""
        lines: dict[str, dict[str, xr.Dataset]] = {PLAIN: {}}  # the first orders the rows
        methods = [*dict.fromkeys(r.options for r in self.rivals if r.options != BASELINE.label)]
        for method in methods:
            for result in (r for r in self.rivals if r.options == method):
                lines.setdefault(result.agent.item(), {})[method] = result
        if others := {r.agent.item(): r for r in self.rivals if r.options == BASELINE.label}:
            lines["other agents"] = others
        names = [*dict.fromkeys(name for line in lines.values() for name in line)]
        figure = Figure(figsize=(2.2 + 2.6 * len(METRICS), 1.5 + 0.3 * len(names)))
        panels = figure.subplots(1, len(METRICS), sharey=True)
        for axes, metric in zip(panels, METRICS, strict=True):
            axes.axvline(0, color="0.6", linewidth=0.8)
            for index, (label, line) in enumerate(lines.items()):
                places = [names.index(name) + 0.3 * (index - (len(lines) - 1) / 2) for name in line]
                gains = [self.gain(result, self.plain, metric) for result in line.values()]
                draw_bars(axes, places, gains, colours(lines)[label], label)
            axes.set_xlabel(metric.replace("_", " ").capitalize())
        name_rows(panels[0], names)
        figure.suptitle(f"{self.name}: gains over no options, with each method tuned")
        entries = panels[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=len(lines))
        return figure


def _whole(score: Estimate) -> str:
    return "" if np.isnan(score.mean) else f"{score.mean:,.0f}"


def _setting(result: xr.Dataset, trial: int = 0) -> Row:
    """The columns that name a result, and one of its trials."""
    own = result.isel(trial=trial)
    names = {"domain": own.domain, "agent": str(own.agent.values), "options": own.options}
    rates = {f"agent.{name}": float(own[name]) for name in ("alpha", "epsilon")}
    return names | rates | {"parameter": own.parameter, "value": float(own.value)}


def _trials(result: xr.Dataset) -> Iterator[Row]:
    for trial in range(result.sizes["trial"]):
        runs, mean = int(result.training_runs[trial]), float(result.training_reward[trial])
        yield _setting(result, trial) | {"metric": _TOTAL, "runs": runs, "mean": mean}
