"""Runs sweeps: finds what is missing, has workers compute it, and stores it."""

import contextlib
import dataclasses
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxopts.core.checks import check_count, naming
from jaxopts.sweeps import store
from jaxopts.sweeps.cluster import Cluster
from jaxopts.sweeps.dataset import as_dataset
from jaxopts.sweeps.devices import Workforce, local_workforce
from jaxopts.sweeps.errors import SweepError
from jaxopts.sweeps.groups import prepare
from jaxopts.sweeps.local import compute_locally
from jaxopts.sweeps.shards import Queue, Sweep, Work, plan_work, share_of
from jaxopts.sweeps.spec import read_spec, resolve
from jaxopts.sweeps.summary import Summary, write_csv

SpecSource = str | os.PathLike[str] | Mapping[str, Any]

_MAX_WORKERS = 1024
_PROCESS_BYTES = 500 * 10**6
_SHARD_OVERHEAD_BYTES = 20_000


def run(
    spec: SpecSource,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    part: tuple[int, int] | None = None,
) -> xr.Dataset:
    """Computes the runs of a spec that the folder `out` lacks, and returns the spec's Dataset.

    Args:
        spec: a TOML file, or a dictionary with the same keys.
        out: the result folder. It also gets `table.csv`.
        workers: the number of local processes; by default one for each GPU, or else each core.
        scheduler: the address of a Dask scheduler, whose workers then do the work.
        part: (I, N) computes only the I-th of N equal shares.
    """
    sweep = open_sweep(spec, Path(out), part)
    with planned([sweep], workers, scheduler) as plan:
        (summary,) = plan.carry_out()
    return as_dataset(summary.contents)


def open_sweep(
    source: SpecSource,
    folder: Path,
    part: tuple[int, int] | None = None,
    *,
    repair: bool = True,
    base: Path | None = None,
) -> Sweep:
    """Checks a spec and its folder, and finds the runs to compute. `base` is for a dictionary."""
    if part is not None:
        if np.shape(part) != (2,):
            raise ValueError(f"part must be a pair (I, N), not {part!r}")
        check_count("the N of part I/N", part[1])
        check_count("the I of part I/N", part[0], 0, part[1])
    if isinstance(source, Mapping):
        experiment, goals, groups = prepare(resolve(source), base or Path.cwd())
    else:
        spec = read_spec(Path(source))
        with naming(source):
            experiment, goals, groups = prepare(spec, Path(source).parent)
    store.check_vacant(folder, ours=store.holds_sweep(folder))
    todo = store.scan(folder, experiment, repair=repair).file < 0
    if part is not None:
        todo &= share_of(experiment, groups, part)
    return Sweep(folder=folder, experiment=experiment, goals=goals, groups=groups, todo=todo)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The work that some sweeps still need, and who will do it."""

    sweeps: Sequence[Sweep]
    work: list[Work]
    workforce: Workforce
    cluster: Cluster | None

    @property
    def runs(self) -> int:
        """The runs to compute."""
        return sum(item.runs for item in self.work)

    @property
    def steps(self) -> int:
        """Their primitive steps."""
        return sum(item.runs * item.group.job.steps for item in self.work)

    @property
    def shards(self) -> int:
        """The files that they fill."""
        return sum(item.shard_count for item in self.work)

    @property
    def compilations(self) -> int:
        """The shapes, each of which a worker compiles at most once."""
        return len({item.shape for item in self.work})

    @property
    def worker_bytes(self) -> int:
        """About how much memory a worker takes."""
        batches = [item.batch * item.group.run_bytes for item in self.work]
        return _PROCESS_BYTES + max(batches) if batches else 0

    @property
    def disk_bytes(self) -> int:
        """About how much the new shards take."""
        return sum(
            item.runs * item.sweep.stored_run_bytes
            + item.shard_count * (_SHARD_OVERHEAD_BYTES + len(item.sweep.experiment.to_json))
            for item in self.work
        )

    def carry_out(self, advance: Callable[[int], None] = lambda runs: None) -> list[Summary]:
        """Computes and stores the shards, telling `advance` of each, and writes the tables."""
        unused = {
            sweep.folder: store.claim(sweep.folder, sweep.experiment) for sweep in self.sweeps
        }
        queue = Queue(self.work)
        results = (
            self.cluster.compute(queue) if self.cluster else compute_locally(queue, self.workforce)
        )
        try:
            with contextlib.closing(results):
                for work, (variables, versions) in results:
                    _store(work.sweep, variables, versions)
                    unused.pop(work.sweep.folder, None)
                    advance(len(variables["config"]))
        except BaseException:
            # A spec that got no results doesn't bind its folder.
            for record in filter(None, unused.values()):
                record.unlink(missing_ok=True)
            raise
        return [_summarise(sweep) for sweep in self.sweeps]


@contextlib.contextmanager
def planned(
    sweeps: Sequence[Sweep],
    workers: int | None = None,
    scheduler: str | None = None,
    most_workers: int = _MAX_WORKERS,
) -> Iterator[Plan]:
    """Plans the sweeps for local workers or a cluster, and refuses what can't fit."""
    if workers is not None:
        check_count("workers", workers, 1, _MAX_WORKERS)
        if scheduler is not None:
            raise ValueError("give either workers or a scheduler, which has its own workers")
    with (
        contextlib.closing(Cluster(scheduler)) if scheduler else contextlib.nullcontext() as cluster
    ):
        workforce = cluster.workforce() if cluster else local_workforce(workers, most_workers)
        plan = Plan(
            sweeps=sweeps, work=plan_work(sweeps, workforce), workforce=workforce, cluster=cluster
        )
        _check_disk(sweeps[0].folder.absolute(), plan.disk_bytes)
        yield plan


def _check_disk(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if needed > free:
        raise ValueError(
            f"the results need about {needed / 1e6:,.1f} MB, but the disk of {folder} has only "
            f"{free / 1e6:,.1f} MB of space; lower points or seeds, or choose another folder"
        )


def _store(sweep: Sweep, variables: dict[str, np.ndarray], versions: dict[str, str]) -> None:
    try:
        store.write_shard(sweep.folder, sweep.experiment, variables, versions)
    except OSError as error:
        raise SweepError(
            f"can't write a shard in {sweep.folder}: {error.strerror}; "
            "the finished ones are kept, so make room and run the sweep again"
        ) from None


def _summarise(sweep: Sweep) -> Summary:
    """Writes the table once every run is done, so the last of several parts has the last word."""
    summary = whole = Summary(store.scan(sweep.folder))
    if whole.experiment.to_json != sweep.experiment.to_json:  # the folder holds more
        summary = Summary(store.scan(sweep.folder, sweep.experiment))
    if summary.complete:
        write_csv(sweep.folder / store.TABLE, whole.rows)
    if overflowed := int(summary.overflowed.sum()):
        warnings.warn(
            f"the total reward of {overflowed:,} runs is not finite, so their configurations "
            "have no mean; sweeps compute in float32, so use smaller rewards",
            stacklevel=1,
        )
    for name in ("jaxopts", "jax", "machine", "device", "backend"):
        if len(found := {v[name] for v in whole.contents.versions if name in v}) > 1:
            mix = " and ".join(sorted(found))
            warnings.warn(
                f"the runs were computed with {name} {mix}, so are not reproducible bit for bit",
                stacklevel=1,
            )
    return summary
