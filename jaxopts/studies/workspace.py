"""Where a study computes: its folder, and the workers that fill it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from jaxopts.studies.jobs import Job, Jobs
from jaxopts.sweeps.running.executors import Executor
from jaxopts.sweeps.running.runner import Workload, open_sweep

Spec = dict[str, Any]
Specs = dict[str, Spec]
Datasets = Mapping[str, xr.Dataset]


class Workspace(NamedTuple):
    """A study's folder and its workers. Only what the folder lacks is computed.

    Attributes:
        carry_out: does some work, showing its progress.
    """

    folder: Path
    executor: Executor
    carry_out: Callable[[Workload | Jobs], list[xr.Dataset]]

    def sweep(self, specs: Specs) -> Datasets:
        """Runs some sweeps side by side, each in a subfolder of its name."""
        sweeps = [
            open_sweep(spec, self.folder / name, recompute=True, base=self.folder)
            for name, spec in specs.items()
        ]
        return dict(zip(specs, self.carry_out(Workload(sweeps, self.executor)), strict=True))

    def do(self, jobs: Mapping[str, Job]) -> list[xr.Dataset]:
        """Does some jobs side by side, and keeps each one's result in a file of its name."""
        by_path = {self.folder / f"{name}.nc": job for name, job in jobs.items()}
        return self.carry_out(Jobs(by_path, self.executor))
