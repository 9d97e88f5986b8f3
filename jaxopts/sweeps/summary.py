"""A sweep's means and intervals, and `table.csv`."""

import csv
import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxopts.analysis.statistics import Estimate, estimate
from jaxopts.core.files import write_atomically
from jaxopts.sweeps.store import Contents

Row = dict[str, Any]

_BLOCK_VALUES = 2**20


class Summary:
    """Estimates from the finished runs of a folder. It never holds more than a block of curves."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.experiment = contents, contents.experiment
        self.runs = (contents.file >= 0).sum(axis=(1, 2))
        self.complete = bool(self.runs.sum() == contents.file.size)
        self.totals = contents.read("total_reward", (slice(None),) * 3)
        self.overflowed = (contents.file >= 0) & ~np.isfinite(self.totals)

    @functools.cached_property
    def goals(self) -> np.ndarray:
        """[tasks] each task's goal, or its row of `goal_sets`; −1 if it has none or no runs."""
        goals = np.fmax.reduce(self.contents.read("goal", (slice(None),) * 3), axis=(0, 2))
        return np.nan_to_num(goals, nan=-1).astype(int)

    @functools.cached_property
    def scores(self) -> list[Estimate]:
        """Each configuration's total reward, which is NaN if that of any run is not finite."""
        return [self._total(totals, number) for number, totals in enumerate(self.totals)]

    def find(self, options: str, **parameters: Any) -> int:
        """The first configuration with that label of its options, and those unqualified values."""
        for number, config in enumerate(self.experiment.configs):
            own = {name.rpartition(".")[2]: value for name, value in config.parameters.items()}
            if config.options_label == options and parameters.items() <= own.items():
                return number
        raise LookupError(f"no configuration {options} with {parameters}")

    def difference(self, first: int, second: int) -> tuple[Estimate, int]:
        """One configuration's total reward less another's, and the number of pairs of runs."""
        with np.errstate(invalid="ignore"):
            gaps = self.totals[first].astype(np.float64) - self.totals[second]
        pairs = (self.contents.file[[first, second]] >= 0).all(axis=0)
        return self._total(gaps, first, second), int(pairs.sum())

    def curve(self, number: int) -> Estimate:
        """[points] a configuration's learning curve."""
        runs = (slice(number, number + 1), slice(None), slice(None))
        width = max(1, _BLOCK_VALUES // self.totals[number].size)
        blocks = [
            self._total(self.contents.read("curve", runs, slice(at, at + width))[0], number)
            for at in range(0, self.experiment.spec.points, width)
        ]
        return Estimate(*(np.concatenate(field) for field in zip(*blocks, strict=True)))

    @functools.cached_property
    def rows(self) -> list[Row]:
        """The rows of `table.csv`: total rewards, then the shares of runs that went wrong."""
        rows = [self._row(n, "total_reward", score) for n, score in enumerate(self.scores)]
        stranded = self.contents.read("stranded", (slice(None),) * 3)
        overflowed = np.where(np.isnan(stranded), np.float32(np.nan), self.overflowed)
        for metric, flags in (("stranded", stranded), ("not_finite", overflowed)):
            for number in np.flatnonzero((flags == 1).any(axis=(1, 2))).tolist():
                rows.append(self._row(number, metric, self._estimate(flags[number], number)))
        return rows

    def _row(self, number: int, metric: str, value: Estimate) -> Row:
        experiment, config = self.experiment, self.experiment.configs[number]
        return (
            {"domain": experiment.domain_label}
            | dict(zip(("agent", "options"), config.labels, strict=True))
            | {name: config.parameters.get(name) for name in experiment.swept}
            | {"metric": metric, "runs": int(self.runs[number])}
            | interval(value)
        )

    def _total(self, values: np.ndarray, *numbers: int) -> Estimate:
        """An estimate of rewards. The runs that didn't overflow are no fair sample of all."""
        spoilt = self.overflowed[[*numbers]].any()
        return self._estimate(np.full_like(values, np.nan) if spoilt else values, *numbers)

    def _estimate(self, values: np.ndarray, *numbers: int) -> Estimate:
        experiment = self.experiment
        configs = [experiment.configs[number] for number in numbers]
        return estimate(
            values,
            set_size=max(map(experiment.set_size, configs)),
            drawn_tasks=experiment.spec.tasks != "all",
            shared_sets=any(config.learns_options for config in configs),
        )


def interval(value: Estimate) -> Row:
    """The columns `mean`, `low` and `high`."""
    mean, margin = float(value.mean), float(value.margin)
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def paired_test(gap: Estimate) -> Row:
    """The columns of an interval, and `t`, `df` and `p`."""
    return interval(gap) | {"t": float(gap.t), "df": float(gap.freedom), "p": float(gap.p)}


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Writes rows that all have the same keys. A missing value is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    write_atomically(path, text.getvalue().encode())


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value  # or a spreadsheet would run it as a formula
    return "" if isinstance(value, float) and math.isnan(value) else value
