"""A result folder as an xarray Dataset, which is all that reports and studies see of it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from jaxopts.engine.run import curve_steps
from jaxopts.results.measures import INDEX, episode_numbers
from jaxopts.sweeps.plan.experiment import FORMAT_VERSION, Experiment
from jaxopts.sweeps.store.contents import Contents
from jaxopts.sweeps.store.folder import scan

_MAX_EAGER_VALUES = 2**24


def load(folder: str | os.PathLike[str]) -> xr.Dataset:
    """Opens a finished or partial sweep, without importing any code that its spec names.

    The variables `total_reward`, `episodes`, `decisions`, `stranded` and `done` have the
    dimensions (config, task, seed), and `curve` also has `point`. A record has those three and its
    own. Runs that are not done hold NaN. In a large sweep the curves and such records stay on
    disk, and only those that you select are read.
    """
    return in_memory(as_dataset(scan(Path(folder))))


def as_dataset(contents: Contents) -> xr.Dataset:
    """The Dataset of a folder that has been scanned. Its variables are read when they are used."""
    experiment = contents.experiment
    variables = {
        name: xr.Variable(
            (*INDEX, *stored.sizes),
            indexing.LazilyIndexedArray(_LazyArray(contents, name)),
            stored.attributes,
        )
        for name, stored in contents.variables.items()
    }
    sizes = {a: n for stored in contents.variables.values() for a, n in stored.sizes.items()}
    attributes = {
        "format_version": FORMAT_VERSION,
        "spec": json.dumps(experiment.spec.table),
        "versions": json.dumps(contents.versions),
    } | ({} if experiment.map_text is None else {"map": experiment.map_text})
    coordinates = (
        {name: np.arange(size) for name, size in zip(INDEX, experiment.shape, strict=True)}
        | _along_config(experiment)
        | {"goal": _goals(contents)}
        | {"step": ("point", curve_steps(experiment.spec.steps, experiment.spec.points))}
        | {axis: np.arange(sizes[axis]) for axis in ("state", "slot") if axis in sizes}
    )
    if "episode" in sizes:
        coordinates["episode"] = episode_numbers(sizes["episode"])
    return xr.Dataset(variables | {"done": (INDEX, contents.done)}, coordinates, attributes)


def in_memory(dataset: xr.Dataset) -> xr.Dataset:
    """Reads a Dataset's variables, but for curves and tables that are very many."""
    for variable in dataset.variables.values():
        if variable.ndim < 4 or variable.size <= _MAX_EAGER_VALUES:
            variable.load()
    return dataset


def _along_config(experiment: Experiment) -> dict[str, Any]:
    configs = experiment.configs
    labels = zip(*(config.labels for config in configs), strict=True)
    plain = dict(zip(("domain", "agent", "options", "method"), map(list, labels), strict=True))
    if not experiment.spec.method:
        del plain["method"]
    set_facts = [[experiment.facts_of(c, part) for part in c.options.parts] for c in configs]
    # Runs that share any part of their sets aren't independent, but a fixed part is no matter.
    order = ("seed", "run", "sweep").index
    plain["one_set_per"] = [min((p.one_set_per for p in parts), key=order) for parts in set_facts]
    plain["discovery_steps"] = [sum(part.steps for part in parts) for parts in set_facts]
    plain["task_count"] = experiment.task_counts.tolist()
    coordinates: dict[str, Any] = {name: ("config", values) for name, values in plain.items()}
    for name in dict.fromkeys(name for config in configs for name in config.parameters):
        values = [config.parameters.get(name) for config in configs]
        kinds = {type(value) for value in values if value is not None}
        kind = str if str in kinds else kinds.pop() if len(kinds) == 1 else float
        if kind is str:
            array = np.array(["" if value is None else str(value) for value in values])
        else:
            array = np.array(values, float if None in values else None)
        coordinates[name] = ("config", array, {"parameter": kind.__name__})
    return coordinates


def _goals(contents: Contents) -> tuple[Sequence[str], np.ndarray]:
    """Each task's goal, and its configuration's too if they don't all agree."""
    highest, lowest = (f.reduce(contents.goals, axis=0) for f in (np.fmax, np.fmin))
    agree = np.array_equal(highest, lowest, True) and np.ptp(contents.experiment.task_counts) == 0
    goals = np.nan_to_num(highest if agree else contents.goals, nan=-1).astype(int)
    return INDEX[2 - goals.ndim : 2], goals


class _LazyArray(xr.backends.BackendArray):
    """Reads from the shards only the values that are indexed."""

    def __init__(self, contents: Contents, name: str) -> None:
        self.contents, self.name, self.dtype = contents, name, contents.variables[name].dtype
        self.shape = (*contents.experiment.shape, *contents.variables[name].sizes.values())

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        slices = tuple(k if isinstance(k, slice) else slice(k, k + 1 or None) for k in key)
        block = self.contents.read(self.name, slices[:3], slices[3:])
        return block[tuple(slice(None) if isinstance(k, slice) else 0 for k in key)]
