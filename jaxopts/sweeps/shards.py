"""Cuts the runs that are still missing into shards, sized for the workers' device."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxopts.sweeps.compute import Shard
from jaxopts.sweeps.devices import Workforce
from jaxopts.sweeps.experiment import Experiment
from jaxopts.sweeps.groups import Group

_SHARD_BYTES = 2**23
_RESULT_BYTES = 2**28
"""The most that one batch may give. The host holds a few copies of it."""
_SCAN_RUNS = 2**16
_SETUP_STEPS = 1000
"""Building a run's tables takes about as long as this many steps."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sweep:
    """An experiment in its folder; `todo` [config, task, seed] marks the runs to compute now."""

    folder: Path
    experiment: Experiment
    goals: np.ndarray
    groups: list[Group]
    todo: np.ndarray

    @property
    def stored_run_bytes(self) -> int:
        """What one run takes on disk."""
        return 4 * self.experiment.spec.points + 29


@dataclasses.dataclass(frozen=True, kw_only=True)
class Work:
    """The missing runs of one group, and how they are cut up.

    Attributes:
        sweep: the sweep.
        group: the group.
        counts: [tasks] the runs to compute.
        batch: the runs in a batch.
        shard_batches: the batches in a shard.
    """

    sweep: Sweep
    group: Group
    counts: np.ndarray
    batch: int
    shard_batches: int = 1

    @property
    def runs(self) -> int:
        """The number of runs."""
        return int(self.counts.sum())

    @property
    def shape(self) -> str:
        """Equal for work that one compilation of the learner serves."""
        return self.group.shape

    @property
    def batch_count(self) -> int:
        """The number of batches."""
        return math.ceil(self.runs / self.batch)

    @property
    def shard_count(self) -> int:
        """The number of shards."""
        return math.ceil(self.batch_count / self.shard_batches)

    def shards(self) -> Iterator[Shard]:
        """Makes the shards one at a time."""
        experiment, batches = self.sweep.experiment, self._batches()
        while chosen := list(itertools.islice(batches, self.shard_batches)):
            config, task, seed = np.concatenate(chosen).T
            yield Shard(
                job=self.group.job,
                batch=self.batch,
                configs={n: experiment.configs[n] for n in np.unique(config).tolist()},
                config=config,
                task=task,
                seed=seed,
                goal=self.sweep.goals[task],
            )

    def _batches(self) -> Iterator[np.ndarray]:
        """Each batch's configuration, task and seed [runs, 3], in the order of the tasks."""
        configs, pending = np.array(self.group.configs), np.empty((0, 3), np.int32)
        for task in np.flatnonzero(self.counts):
            missing = self.sweep.todo[configs, task]
            for first in range(0, missing.size, _SCAN_RUNS):
                found = first + np.flatnonzero(missing.ravel()[first : first + _SCAN_RUNS])
                config, seed = np.divmod(found, missing.shape[1])
                runs = np.column_stack([configs[config], np.full_like(seed, task), seed])
                pending = np.concatenate([pending, runs], dtype=np.int32)
                while len(pending) >= self.batch:
                    yield pending[: self.batch]
                    pending = pending[self.batch :]
        if len(pending):
            yield pending


def share_of(experiment: Experiment, groups: Sequence[Group], part: tuple[int, int]) -> np.ndarray:
    """[config, task, seed] the runs of part I of N: a slice of every group, whatever is done."""
    (index, parts), (_, tasks, seeds) = part, experiment.shape
    mine = np.zeros(experiment.shape, bool)
    for offset, group in enumerate(groups):
        block = np.zeros(tasks * len(group.configs) * seeds, bool)
        # Groups with fewer runs than parts take turns; the others stay paired within a part.
        piece = (index + offset * (block.size < parts)) % parts
        block[block.size * piece // parts : block.size * (piece + 1) // parts] = True
        mine[group.configs] = block.reshape(tasks, -1, seeds).swapaxes(0, 1)
    return mine


def plan_work(sweeps: Sequence[Sweep], workforce: Workforce) -> list[Work]:
    """Sizes the batches, one size for each shape, and the shards."""
    counted = []
    for sweep in sweeps:
        missing = sweep.todo.sum(axis=2, dtype=np.int32)
        counted += [
            (sweep, g, n) for g in sweep.groups if (n := missing[g.configs].sum(axis=0)).any()
        ]
    # Where there are few groups, each is split so that every worker gets some of it.
    splits = math.ceil(workforce.workers / max(1, len(counted)))
    drafts = [_batched(*item, splits, workforce) for item in counted]
    batches = {draft.shape: draft.batch for draft in sorted(drafts, key=lambda draft: draft.batch)}
    return [
        _sharded(dataclasses.replace(draft, batch=batches[draft.shape]), splits, workforce)
        for draft in drafts
    ]


def _batched(
    sweep: Sweep, group: Group, counts: np.ndarray, splits: int, workforce: Workforce
) -> Work:
    if group.run_bytes > workforce.memory:
        raise ValueError(
            f"one run needs about {group.run_bytes / 1e9:.1f} GB, but each worker has "
            f"{workforce.memory / 1e9:.1f} GB; use fewer workers, fewer options or a smaller domain"
        )
    fitting = workforce.batch_bytes // group.run_bytes, _RESULT_BYTES // sweep.stored_run_bytes
    most = max(1, min(workforce.best_batch, *fitting))
    runs = int(counts.sum())
    even = math.ceil(runs / (splits * math.ceil(runs / (most * splits))))
    batch = min(most, even if even < 8 else -(-even // 8) * 8)
    return Work(sweep=sweep, group=group, counts=counts, batch=batch)


def _sharded(work: Work, splits: int, workforce: Workforce) -> Work:
    by_time = workforce.shard_steps // (work.batch * (work.group.job.steps + _SETUP_STEPS))
    by_bytes = _SHARD_BYTES // (work.batch * work.sweep.stored_run_bytes)
    by_balance = work.batch_count // (4 * splits)
    return dataclasses.replace(work, shard_batches=max(1, min(by_time, by_bytes, by_balance)))


class Queue:
    """Hands out shards so that few workers have to compile each shape. Safe across threads."""

    def __init__(self, work: Sequence[Work]) -> None:
        self._lock = threading.Lock()
        self._shards: dict[str, Iterator[tuple[Work, Shard]]] = {}
        self._left: dict[str, int] = {}
        self._untouched = {item.shape for item in work}
        for shape in dict.fromkeys(item.shape for item in work):
            items = [item for item in work if item.shape == shape]
            pairs = (zip(itertools.repeat(item), item.shards()) for item in items)
            self._shards[shape] = itertools.chain.from_iterable(pairs)
            self._left[shape] = sum(item.shard_count for item in items)

    def take(self, compiled: set[str]) -> tuple[Work, Shard] | None:
        """The next shard for a worker, which has the shapes in `compiled`; its shape is added."""
        with self._lock:
            left = [shape for shape, count in self._left.items() if count]
            if not left:
                return None
            shape = max(left, key=lambda s: (s in compiled, s in self._untouched, self._left[s]))
            self._left[shape] -= 1
            self._untouched.discard(shape)
            compiled.add(shape)
            return next(self._shards[shape])
