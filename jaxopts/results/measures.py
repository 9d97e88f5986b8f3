"""What a Dataset's measures mean, and the one number that each gives a run."""

import json
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxopts.core.checks import unknown
from jaxopts.engine.recorder import check_direction

if TYPE_CHECKING:
    import xarray as xr

INDEX = ("config", "task", "seed")
TOTAL, EPISODES = "total_reward", "episodes"

BLOCK_VALUES = 2**20
"""The most values that are read from disk at once."""


class Meaning(NamedTuple):
    """How a measure is named and ranked.

    Attributes:
        words: its name on an axis.
        better: whether "higher" or "lower" is better, or None if neither is known to be.
        tail: its dimensions after those of the runs.
        cumulative: whether its curve starts from 0.
    """

    words: str
    better: str | None = None
    tail: tuple[str, ...] = ()
    cumulative: bool = False


_MEANINGS = {
    TOTAL: Meaning("total reward", "higher", cumulative=True),
    EPISODES: Meaning("episodes finished", "higher"),
    "decisions": Meaning("decisions"),
    "steps": Meaning("steps taken", "lower"),
    "cover_time": Meaning("steps to visit every state", "lower"),
    "visited_states": Meaning("states visited", "higher"),
    "option_share": Meaning("share of steps inside options"),
    "episode_length": Meaning("steps per episode", "lower", ("episode",)),
    "episode_return": Meaning("return per episode", "higher", ("episode",)),
    "greedy_value": Meaning("value of the greedy policy", "higher", ("point",)),
    "rollout_reward": Meaning("reward of a greedy rollout", "higher", ("point",)),
    "rollout_return": Meaning("return within a rollout's steps", "higher", ("point",)),
    "rollout_length": Meaning("steps of a greedy episode", "lower", ("point",)),
    "regret": Meaning("cumulative regret", "lower", ("point",), cumulative=True),
}
_TAILS = {name: known.tail for name, known in _MEANINGS.items()}
_TAILS |= {"done": (), "stranded": (), "curve": ("point",), "visits": ("state",)}
_TAILS |= dict.fromkeys(("choices", "choice_steps", "q"), ("state", "slot"))


def meaning(dataset: "xr.Dataset", name: str) -> Meaning:
    """A measure's meaning. Its variable may state the direction, as the attribute `better`."""
    known = _MEANINGS.get(name, Meaning(name.replace("_", " ")))
    if name == EPISODES and pays_for_time(dataset) and dataset[TOTAL].max() > 0:
        known = known._replace(better="lower")  # the task is to last
    better = dataset[name].attrs.get("better", known.better)
    check_direction(name, better)
    return known._replace(better=better)


def pays_for_time(dataset: "xr.Dataset") -> bool:
    """Whether every step pays the same, as in mountain car, so that all totals are equal."""
    if EPISODES not in dataset:
        return False
    fair = (dataset.done.values == 1) & (dataset.stranded.values == 0)
    totals, episodes = (dataset[name].values[fair] for name in (TOTAL, EPISODES))
    if not (totals.any() and (totals == totals[0]).all()):
        return False
    return bool(np.ptp(episodes) or totals[0] == -json.loads(dataset.attrs["spec"]).get("steps", 0))


def recorded(dataset: "xr.Dataset") -> list[str]:
    """The recorded measures that give one number for each run."""
    return [
        str(name)
        for name, values in dataset.data_vars.items()
        if "recorder" in values.attrs and _gives_a_number(values)
    ]


def check_measure(dataset: "xr.Dataset", name: str) -> None:
    """Refuses a name unless it is that of a variable that gives one number for each run."""
    known = [str(n) for n, values in dataset.data_vars.items() if _gives_a_number(values)]
    known = [n for n in known if n not in ("done", "stranded", "curve")]
    if name in known:
        return
    if name in dataset.data_vars and not _gives_a_number(dataset[name]):
        raise ValueError(f"{name} is a table for each run; choose from {', '.join(known)}")
    if name in _MEANINGS:
        raise ValueError(f"{name} was not recorded; add its recorder to `record`, and run again")
    raise unknown("measure", str(name), known)


def last_values(values: "xr.Variable") -> np.ndarray:
    """[configs, tasks, seeds] a number itself, or its last point."""
    return values[..., -1].values if "point" in values.dims else values.values


def episode_sums(values: "xr.Variable") -> tuple[np.ndarray, np.ndarray]:
    """[configs, tasks, seeds] each run's sum over the episodes that it has, and their number."""
    runs = values.shape[1] * values.shape[2]
    width, height = max(1, BLOCK_VALUES // runs), max(1, BLOCK_VALUES // values[0].size)
    sums, counts = np.zeros(values.shape[:3]), np.zeros(values.shape[:3], np.int32)
    for first in range(0, len(values), height):
        configs = slice(first, first + height)
        for at in range(0, values.shape[-1], width):
            block = values[configs, ..., at : at + width].values
            sums[configs] += np.nansum(block, axis=-1, dtype=np.float64)
            counts[configs] += (~np.isnan(block)).sum(axis=-1)
    return sums, counts


def episode_numbers(count: int) -> tuple[str, np.ndarray, dict[str, int]]:
    """The coordinate `episode`. Its attribute tells later whether some have been cut out."""
    return "episode", 1 + np.arange(count), {"recorded": count}


def regular(dataset: "xr.Dataset") -> "xr.Dataset":
    """A sweep's Dataset in its usual form, however `isel`, `sel` or `where` have cut it down."""
    dropped = {"done", "stranded", TOTAL, *INDEX} - set(dataset.variables)
    if dropped or "spec" not in dataset.attrs:
        raise ValueError(
            f"a sweep's Dataset must keep its attrs, coordinates, done, stranded and {TOTAL}"
        )
    if not dataset.done.size or dataset.done.isnull().all():
        raise ValueError("the selection holds no runs")
    for dim in INDEX:
        if dim not in dataset.dims:
            dataset = dataset.expand_dims(dim)
    if dataset.done.dtype != bool:
        dataset = _unmasked(dataset)
    labels = {
        name: dataset[name].variable.set_dims({"config": dataset.sizes["config"]})
        for name in dataset.coords
        if not dataset[name].ndim and name not in ("goal", "step")
    }
    if labels or any(values.dims[:3] != INDEX for values in dataset.data_vars.values()):
        return dataset.assign_coords(labels).transpose(*INDEX, ...)
    return dataset


def _unmasked(dataset: "xr.Dataset") -> "xr.Dataset":
    """Drops what `where` blanked entirely, and the dimensions that it gave to other variables."""
    kept = dataset.done.notnull()
    dataset = dataset.isel({dim: kept.any(set(kept.dims) - {dim}).values for dim in kept.dims})
    gained = set(kept.dims) - set(INDEX)
    return dataset.assign(
        {
            name: dataset[name].astype(float).max(extra, keep_attrs=True)
            for name, tail in _TAILS.items()
            if name in dataset and (extra := gained - set(tail))
        }
    )


def _gives_a_number(values: "xr.DataArray") -> bool:
    return values.dims[:3] == INDEX and values.dims[3:] in ((), ("point",), ("episode",))
