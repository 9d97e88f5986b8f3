"""The means and intervals of a sweep's Dataset, and its best configurations."""

import collections
import functools
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxopts.analysis.statistics import Estimate, estimate

if TYPE_CHECKING:
    import xarray as xr

Row = dict[str, Any]

_BLOCK_VALUES = 2**20
_ODDS = ("success", "step_reward", "goal_reward", "reward_noise", "lava_reward")
_KINDS = {kind.__name__: kind for kind in (bool, int, float, str)}


class Configuration(NamedTuple):
    """The labels of a configuration, and the parameters that it has."""

    domain: str
    agent: str
    options: str
    method: str
    parameters: dict[str, Any]

    @property
    def family(self) -> tuple[str, ...]:
        """Its labels, which those that differ only in their parameters share."""
        return self[:4]

    @property
    def world(self) -> tuple[Any, ...]:
        """Equal where the states are the same, whatever their chances and rewards."""
        own = [item for item in self.parameters.items() if item[0].startswith("domain.")]
        return self.domain, *(item for item in own if item[0].removeprefix("domain.") not in _ODDS)


class Summary:
    """Estimates from the finished runs of a Dataset. It never holds more than a block of curves.

    Attributes:
        spec: the sweep's spec, as a table.
        runs: [configs] the runs that are done.
        wanted: the runs of the whole sweep.
        totals: [configs, tasks, seeds] their total rewards.
        overflowed: likewise, whether a run is done and its total is not finite.
    """

    def __init__(self, dataset: "xr.Dataset") -> None:
        self.dataset, self.spec = dataset, json.loads(dataset.attrs["spec"])
        self._done, self.totals = dataset.done.values, dataset.total_reward.values
        self._tasks = np.minimum(dataset.task_count.values, dataset.sizes["task"])
        self._units = dataset.one_set_per.values
        self.runs = self._done.sum(axis=(1, 2))
        self.wanted = int(self._tasks.sum()) * dataset.sizes["seed"]
        self.complete = bool(self.runs.sum() == self.wanted)
        self.overflowed = self._done & ~np.isfinite(self.totals)

    @functools.cached_property
    def configs(self) -> list[Configuration]:
        """The configurations, in order."""
        dataset, count = self.dataset, self.dataset.sizes["config"]
        parameters: list[Row] = [{} for _ in range(count)]
        for name, values in dataset.coords.items():
            if kind := _KINDS.get(values.attrs.get("parameter", "")):
                for own, value in zip(parameters, values.values.tolist(), strict=True):
                    own |= {str(name): kind(value)} if value == value and value != "" else {}
        labels = [
            dataset[name].values.tolist() if name in dataset.coords else [""] * count
            for name in Configuration._fields[:4]
        ]
        return [*map(Configuration, *labels, parameters)]

    @functools.cached_property
    def swept(self) -> list[str]:
        """The parameters that tell apart configurations with the same labels."""
        values = collections.defaultdict(list)
        families = collections.Counter(config.family for config in self.configs)
        for config in self.configs:
            for name, value in config.parameters.items():
                values[config.family, name].append(value)
        varied = (k for k, v in values.items() if len(set(v)) > 1 or len(v) < families[k[0]])
        return list(dict.fromkeys(name for _, name in varied))

    @functools.cached_property
    def labels(self) -> dict[str, list[str]]:
        """The distinct labels of the "domain", the "agent" and the "options"."""
        kinds = Configuration._fields[:3]
        return {kind: [*dict.fromkeys(self.dataset[kind].values.tolist())] for kind in kinds}

    @property
    def title(self) -> str:
        """The labels of the domains."""
        return ", ".join(self.labels["domain"])

    @functools.cached_property
    def scores(self) -> list[Estimate]:
        """Each configuration's total reward, which is NaN if that of any run is not finite."""
        return [self._total(totals, number) for number, totals in enumerate(self.totals)]

    def matching(self, options: str, **parameters: Any) -> list[int]:
        """The configurations with that label of their options, and those unqualified values."""
        return [
            number
            for number, config in enumerate(self.configs)
            for own in [{k.rpartition(".")[2]: v for k, v in config.parameters.items()}]
            if config.options == options and parameters.items() <= own.items()
        ]

    def find(self, options: str, **parameters: Any) -> int:
        """The first of those."""
        return self.matching(options, **parameters)[0]

    def ranked(self, among: Iterable[int] | None = None, by: Any = None) -> list[int]:
        """Configurations from the best down. By default, those with runs, by their total reward."""
        means = [score.mean for score in self.scores] if by is None else by
        means = np.nan_to_num(means, nan=-np.inf)
        numbers = np.flatnonzero(self.runs).tolist() if among is None else among
        return sorted(numbers, key=lambda number: -means[number])

    def bests(self, by: Any = None) -> list[int]:
        """The best configuration of each family in each world, from the best down."""
        bests: dict[Any, int] = {}
        for number in self.ranked(by=by):
            bests.setdefault((self.configs[number].family, self.configs[number].world), number)
        return [*bests.values()]

    def are_paired(self, first: int, second: int) -> bool:
        """Whether two configurations have the same tasks, so that they can be compared by run."""
        if self.configs[first].world != self.configs[second].world:
            return False
        if self.dataset.goal.ndim == 1:
            return True
        a, b = self.dataset.goal.values[[first, second]]
        return self._tasks[first] == self._tasks[second] and ((a == b) | (a < 0) | (b < 0)).all()

    def difference(self, first: int, second: int) -> Estimate:
        """One configuration's total reward less another's, paired run by run."""
        with np.errstate(invalid="ignore"):
            gaps = self.totals[first].astype(np.float64) - self.totals[second]
        return self._total(gaps, first, second)

    def pairs(self, first: int, second: int) -> int:
        """The runs that both of two configurations have done."""
        return int((self._done[first] & self._done[second]).sum())

    def curve(self, number: int) -> Estimate:
        """[points] a configuration's learning curve."""
        curves = self.dataset.curve.variable[number]
        width = max(1, _BLOCK_VALUES // self.totals[number].size)
        blocks = [
            self._total(curves[..., at : at + width].values, number)
            for at in range(0, curves.shape[-1], width)
        ]
        return Estimate(*(np.concatenate(field) for field in zip(*blocks, strict=True)))

    @functools.cached_property
    def rows(self) -> list[Row]:
        """The rows of `table.csv`: total rewards, then the shares of runs that went wrong."""
        rows = [self._row(n, "total_reward", score) for n, score in enumerate(self.scores)]
        troubles = {"stranded": self.dataset.stranded.values, "not_finite": self.overflowed}
        for metric, flags in troubles.items():
            for number in np.flatnonzero(flags.any(axis=(1, 2))).tolist():
                shares = np.where(self._done[number], flags[number], np.nan)
                rows.append(self._row(number, metric, self._estimate(shares, number)))
        return rows

    def _row(self, number: int, metric: str, value: Estimate) -> Row:
        config = self.configs[number]
        labels = ["domain", "agent", "options", *["method"] * ("method" in self.dataset.coords)]
        return (
            {name: getattr(config, name) for name in labels}
            | {name: config.parameters.get(name) for name in self.swept}
            | {"metric": metric, "runs": int(self.runs[number])}
            | interval(value)
        )

    def _total(self, values: np.ndarray, *numbers: int) -> Estimate:
        """An estimate of rewards. The runs that didn't overflow are no fair sample of all."""
        spoilt = self.overflowed[[*numbers]].any()
        return self._estimate(np.full_like(values, np.nan) if spoilt else values, *numbers)

    def _estimate(self, values: np.ndarray, *numbers: int) -> Estimate:
        units = set(self._units[[*numbers]])
        return estimate(
            values[: self._tasks[numbers[0]]],
            set_size=1 if units == {"sweep"} else self.spec["agents_per_set"],
            drawn_tasks=isinstance(self.spec["tasks"], int),
            shared_sets="seed" in units,
        )


def interval(value: Estimate) -> Row:
    """The columns `mean`, `low` and `high`."""
    mean, margin = float(value.mean), float(value.margin)
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def paired_test(gap: Estimate) -> Row:
    """The columns of an interval, and `t`, `df` and `p`."""
    return interval(gap) | {"t": float(gap.t), "df": float(gap.freedom), "p": float(gap.p)}
