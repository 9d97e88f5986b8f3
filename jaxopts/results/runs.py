"""Whatever a user hands to a figure, as the summary of a Dataset."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxopts.engine.run import Run, curve_steps
from jaxopts.results.measures import INDEX, TOTAL, episode_numbers
from jaxopts.results.summary import Summary

Data = xr.Dataset | Run | Mapping[str, Run] | Summary

_FIELDS = (TOTAL, "curve", "episodes", "decisions", "stranded", "steps")
_SPEC = json.dumps({"tasks": "all", "agents_per_set": 1})


def summarised(data: Data, measure: str | None) -> Summary:
    """The summary of a Dataset, a batch of runs, or a batch for each of some labels."""
    if isinstance(data, Summary):
        return data.of(measure)
    if isinstance(data, xr.Dataset):
        return Summary(data).of(measure)
    batches: Mapping[Any, Any] = data if isinstance(data, Mapping) else {"": data}
    if not batches or not all(isinstance(run, Run) for run in batches.values()):
        raise ValueError(
            f"expected a sweep's Dataset, a Run or a dict of Runs, not this {type(data).__name__}"
        )
    parts = [_batch(str(label), run) for label, run in batches.items()]
    if not all(part.step.equals(parts[0].step) for part in parts):
        raise ValueError("runs that are drawn together must have the same steps and points")
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    # Smaller batches are filled with NaN, which is how `where` marks the runs that it leaves out.
    dataset = xr.concat([part[shared] for part in parts], "config", join="outer")
    numbers: dict[str, Any] = {"config": np.arange(len(parts))}
    if "episode" in dataset.dims:
        numbers["episode"] = episode_numbers(dataset.sizes["episode"])
    return Summary(dataset.assign_coords(numbers)).of(measure)


def _batch(label: str, run: Run) -> xr.Dataset:
    """One configuration with one task, whose seeds are all the runs of a batch."""
    axes = dict(run._axes) | {"curve": ("point",)}
    arrays = {name: getattr(run, name) for name in _FIELDS}
    arrays |= {"done": np.ones(np.shape(run.total_reward), bool), **run.records}
    end = int(np.max(run._curve_end))
    batch, variables = np.ndim(run.total_reward), {}
    for name, values in arrays.items():
        shape = (1, 1, np.size(run.total_reward), *np.shape(values)[batch:])
        variables[name] = (*INDEX, *axes.get(name, ())), np.asarray(values).reshape(shape)
    dataset = xr.Dataset(variables, attrs={"spec": _SPEC})
    labels: dict[str, Any] = {"domain": "", "agent": "", "options": label, "method": label}
    labels |= {"one_set_per": "run", "task_count": 1}
    return dataset.assign_coords(
        {dim: np.arange(size) for dim, size in dataset.sizes.items()}
        | {name: ("config", [value]) for name, value in labels.items()}
        | {"goal": ("task", [-1]), "step": ("point", curve_steps(end, run.curve.shape[-1]))}
    )
