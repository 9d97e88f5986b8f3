"""Discovery methods side by side: each is tuned on half the goals, and scored on the rest."""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxopts.core.checks import naming, plain_name, unknown
from jaxopts.discovery.search.racing import HEAT
from jaxopts.plots.comparison import forest
from jaxopts.results.statistics import Estimate, estimate, holm, without_task_effects
from jaxopts.results.summary import Row, interval, paired_test
from jaxopts.studies.leaderboard.entry import METRICS, Entry
from jaxopts.studies.leaderboard.rules import (
    BOARDS,
    CONTENDERS,
    CONTROL,
    PLAIN,
    POINTS,
    QUICK,
    SEARCHED,
    STEPS,
    Contender,
    Effort,
    board_named,
)
from jaxopts.studies.study import Claim, Datasets, Findings, Table, beats, plus_minus
from jaxopts.sweeps.spec.names import METHODS, NONE, importing_from, is_own
from jaxopts.sweeps.user_code.conformance import check_discovery

_TOTAL, _CHARGED = "total_reward", "charged_reward"
_TASKS_SERVED = 1000
_REMARK = f"""Early and final reward are those of the first and the last tenth of {STEPS:,} steps.
The charged reward spreads the steps of discovery over {_TASKS_SERVED:,} tasks. Those steps leave
out what a method reads from the true model; see docs/studies/leaderboard.md."""


def jobs(
    quick: bool = False, seed: int = 0, method: Sequence[str] = (), domain: Sequence[str] = ()
) -> dict[str, Entry]:
    """Every method that applies, and the user's. A quick run has a few, on four rooms."""
    boards = [*dict.fromkeys(map(plain_name, domain))] or BOARDS[: 1 if quick else None]
    for name in set(boards) - set(BOARDS):
        raise unknown("domain", name, BOARDS)

    def entry(board: str, contender: Contender, *paths: str) -> Entry:
        effort = _quick_effort(board) if quick else Effort()
        return Entry(board=board, contender=contender, effort=effort, seed=seed, import_paths=paths)

    entries = [
        entry(board, Contender(guest), str(Path.cwd()))
        for guest in dict.fromkeys(method)
        for board in _accepted_by(guest, boards)
    ]
    entries += [entry(board, each) for board in boards for each in _built_in(board, quick)]
    return {
        f"{e.board}-entries/{e.contender.label.replace(':', '..')}-{e.contender.agents[0]}": e
        for e in entries
    }


def findings(datasets: Datasets) -> Findings:
    """Each method at its best, and its gain over no options."""
    results = [each.sel(agent=agent) for each in datasets.values() for agent in each.agent.values]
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


def _quick_effort(board: str) -> Effort:
    """Each goal gets at least two runs, or the intervals would miss that goal's noise."""
    runs = 2 * len(board_named(board).held_out.goals)
    return Effort(settings=9, tuning=24, heats=math.ceil(runs / (Effort().replicates * HEAT)))


def _built_in(board: str, quick: bool) -> Iterator[Contender]:
    for each in CONTENDERS:
        is_quick = each.method in QUICK and PLAIN in each.agents
        if (is_quick or not quick) and (board_named(board).holds_out or not each.reads_goals):
            yield each


def _accepted_by(guest: str, boards: Sequence[str]) -> list[str]:
    """The boards on which a user's method works, of which there must be one."""
    if not is_own(guest):
        raise ValueError(f'--method must be your own "module:attribute", not "{guest}"')
    errors = {}
    for board in boards:
        try:
            with naming(f"{guest} on {board}"), importing_from([str(Path.cwd())]):
                check_discovery(METHODS.find(guest), board_named(board).training)
        except ValueError as error:
            errors[board] = error
    for problem in errors.values():
        if len(errors) == len(boards):
            raise problem
        warnings.warn(f"left out: {problem}", stacklevel=1)
    return [board for board in boards if board not in errors]


class _Standings:
    """One board's results, each for a method and an agent, with the highest total first.

    A stranded run's rewards are NaN, so its entry has no score and comes last.
    """

    def __init__(self, results: Sequence[xr.Dataset]) -> None:
        self.name = results[0].domain
        self.results = sorted(results, key=lambda r: np.nan_to_num(-self.score(r).mean, nan=np.inf))
        self.plain, self.control = (
            next(r for r in results if (r.options, r.agent) == (options, PLAIN))
            for options in (NONE, CONTROL)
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
        return estimate(self.rewards(result, metric)[None])

    def gain(self, result: xr.Dataset, other: xr.Dataset, metric: str = _TOTAL) -> Estimate:
        return estimate((self.rewards(result, metric) - self.rewards(other, metric))[None])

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

        def cells(result: xr.Dataset) -> list[str]:
            best, is_rival = result.isel(trial=0), result is not self.plain
            return [
                result.options,
                str(result.agent.values),
                f"{result.parameter} = {float(best.value):g}" if result.parameter else "",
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
        rows = [*map(cells, self.results)]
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
        if own := [result for result in self.results if result.options == SEARCHED]:
            gains = {
                f"{other.options} with {other.agent.values}": self.gain(own[0], other)
                for other in self.results
                if other.options != SEARCHED and np.isfinite(other.reward).all()
            }
            closest = min(gains, key=lambda name: gains[name].mean - gains[name].margin)
            shown = dict.fromkeys([next(iter(gains)), closest])
            claim = f"On {self.name}, searched earns more than every other entry"
            yield beats("leaderboard", claim, {name: gains[name] for name in shown})

    def figure(self) -> Any:
        """The first series sets the order of the rows, so it is the agent that all methods have."""
        rank = [result.options for result in self.rivals].index
        rivals = sorted(
            self.rivals, key=lambda r: (r.options == NONE, r.agent.item() != PLAIN, rank(r.options))
        )
        panels: dict[str, Any] = {}
        for metric in METRICS:
            gains = panels[metric.replace("_", " ").capitalize()] = {}
            for result in rivals:
                agent, gain = str(result.agent.values), self.gain(result, self.plain, metric)
                names = (
                    ("other agents", agent) if result.options == NONE else (agent, result.options)
                )
                gains.setdefault(names[0], {})[names[1]] = gain
        return forest(panels, f"{self.name}: gains over no options, with each method tuned")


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
