"""The result folder: immutable spec records, and one immutable NetCDF file for each shard.

Nothing is ever rewritten, so any number of processes can add to a folder without locks.
"""

import contextlib
import dataclasses
import hashlib
import io
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from jaxopts.core.files import check_version, write_atomically
from jaxopts.sweeps import SweepError
from jaxopts.sweeps.experiment import FORMAT_VERSION, Experiment

TABLE = "table.csv"
INDEX = ("config", "task", "seed")

_RECORDS, _SHARDS = "spec-*.json", "shards/*.nc"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """Where each run of an experiment is stored.

    Attributes:
        experiment: the experiment.
        files: the intact shards.
        file: [config, task, seed] the run's shard in `files`, or -1 if it is not done.
        row: [config, task, seed] its place in that shard.
        goals: [config, task] each task's goal, or NaN if none of its runs is done.
        versions: the distinct packages and devices that computed the shards.
    """

    experiment: Experiment
    files: list[Path]
    file: np.ndarray
    row: np.ndarray
    goals: np.ndarray
    versions: list[dict[str, str]]

    @property
    def missing(self) -> np.ndarray:
        """[config, task, seed] the runs of the experiment that are not done."""
        exist = np.arange(self.file.shape[1]) < self.experiment.task_counts[:, None]
        return (self.file < 0) & exist[..., None]

    def read(
        self, name: str, dtype: np.dtype, runs: tuple[slice, ...], points: slice | None = None
    ) -> np.ndarray:
        """A variable for a block of runs, with NaN or False where none is stored."""
        files, rows = self.file[runs], self.row[runs].ravel()
        tail = () if points is None else (len(range(self.experiment.spec.points)[points]),)
        values = np.full((files.size, *tail), np.nan if dtype.kind == "f" else 0, dtype)
        order = np.argsort(files, axis=None, stable=True)
        numbers, firsts = np.unique(files.ravel()[order], return_index=True)
        for number, places in zip(numbers, np.split(order, firsts[1:]), strict=False):
            if number >= 0:
                with h5py.File(self.files[number], locking=False) as shard:
                    low, high = rows[places].min(), rows[places].max() + 1
                    block = (
                        shard[name][low:high] if points is None else shard[name][points, low:high]
                    )
                values[places] = block.T[rows[places] - low]
        return values.reshape(*files.shape, *tail)


def holds_sweep(folder: Path) -> bool:
    """Whether a folder has the files of a sweep."""
    return any(folder.glob(_RECORDS)) or any(folder.glob(_SHARDS))


def scan(
    folder: Path, wanted: Experiment | None = None, *, repair: bool = False, recompute: bool = False
) -> Contents:
    """Finds the finished runs of the folder's experiment, or of `wanted`, which must fit it.

    A damaged shard is named in a warning and counts as not done; `repair` sets it aside. So do
    the runs of other versions of a user's code, which `wanted` may have only with `recompute`.
    """
    records = _records(folder)
    parsed = {experiment.to_json: experiment for experiment in records}
    shards = []
    for path in sorted(folder.glob(_SHARDS)):
        if _is_intact(path, repair):
            with h5py.File(path, locking=False) as shard:
                check_version(path, shard.attrs["format_version"], FORMAT_VERSION)
                text, versions = shard.attrs["experiment"], json.loads(shard.attrs["versions"])
            if text not in parsed:
                parsed[text] = Experiment.from_json(text, path)
            shards.append((path, parsed[text], versions))
    # A shard's own record stands in for one that was lost; the newest record names things.
    history = [*(each for each in parsed.values() if each not in records), *records]
    stored = _widest(folder, history)
    if wanted is not None and stored is not None:
        _check_same(folder, stored, wanted)
        if not recompute:
            _check_unchanged(folder, stored, wanted)
    if (experiment := wanted or stored) is None:
        raise _no_sweep(folder)
    return _located(experiment, shards, history)


def claim(folder: Path, experiment: Experiment) -> Path | None:
    """Records that a folder belongs to an experiment, and returns the record if it is new."""
    records = _records(folder)
    if records and records[-1].to_json == experiment.to_json:
        return None
    (folder / "shards").mkdir(parents=True, exist_ok=True)
    content = experiment.to_json.encode()
    path = folder / f"spec-{len([*folder.glob(_RECORDS)]) + 1:04}-{_digest(content)}.json"
    write_atomically(path, content)
    try:
        _widest(folder, _records(folder))
    except ValueError:  # another experiment claimed the folder in the same moment
        path.unlink(missing_ok=True)
        raise
    return path


def check_vacant(folder: Path, *, ours: bool) -> None:
    """Refuses a folder that holds results, unless they are known to be `ours`."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, not a folder")
    if not ours and ((folder / TABLE).exists() or holds_sweep(folder)):
        raise ValueError(f"{folder} holds other results; choose another folder")


def write_shard(
    folder: Path,
    experiment: Experiment,
    variables: Mapping[str, np.ndarray],
    versions: Mapping[str, str],
) -> None:
    """Stores some runs under a name that is the checksum of the file."""
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as shard:
        shard.attrs["format_version"] = FORMAT_VERSION
        shard.attrs["experiment"] = experiment.to_json
        shard.attrs["versions"] = json.dumps(versions)
        shard.dimensions = {"run": len(variables["config"]), "point": experiment.spec.points}
        for name, values in variables.items():
            # Curves lie point by point, so that a report can read a few points of every run.
            shard.create_variable(name, ("point", "run")[-values.ndim :], data=values.T)
    content = buffer.getvalue()
    try:
        (folder / "shards").mkdir(exist_ok=True)
        write_atomically(folder / "shards" / f"{_digest(content)}.nc", content)
    except OSError as error:
        raise SweepError(
            f"can't write a shard in {folder}: {error.strerror}; "
            "the finished ones are kept, so make room and run the sweep again"
        ) from None


def _located(
    experiment: Experiment,
    shards: Sequence[tuple[Path, Experiment, Any]],
    history: list[Experiment],
) -> Contents:
    # Where a record has no fingerprint, the code counts as it was when it first got one.
    first = {k: v for each in reversed(history) for k, v in each.fingerprints.items()}

    def renumbering(owner: Experiment) -> np.ndarray:
        then = dataclasses.replace(owner, fingerprints=first | owner.fingerprints)
        places = [experiment.numbers.get(config.identity, -1) for config in owner.configs]
        changed = [bool(experiment.changes_since(then, config)) for config in owner.configs]
        return np.where(changed, -1, places)

    numbers = {owner: renumbering(owner) for owner in {owner for _, owner, _ in shards}}
    file, row = np.full(experiment.shape, -1, np.int32), np.zeros(experiment.shape, np.int32)
    goals, made_with = np.full(experiment.shape[:2], np.nan), []
    for number, (path, owner, versions) in enumerate(shards):
        with h5py.File(path, locking=False) as shard:
            config, task, seed, goal = (shard[name][:] for name in (*INDEX, "goal"))
        config = numbers[owner][config]
        rows = np.flatnonzero((config >= 0) & (task < file.shape[1]) & (seed < file.shape[2]))
        place = config[rows], task[rows], seed[rows]
        file[place], row[place], goals[place[:2]] = number, rows, goal[rows]
        made_with += [versions] * bool(len(rows) and versions not in made_with)
    files = [path for path, _, _ in shards]
    return Contents(
        experiment=experiment, files=files, file=file, row=row, goals=goals, versions=made_with
    )


def _records(folder: Path) -> list[Experiment]:
    records = []
    for path in sorted(folder.glob(_RECORDS)):
        with contextlib.suppress(FileNotFoundError):  # its sweep has just withdrawn it
            content = path.read_bytes()
            with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
                check_version(path, json.loads(content)["format_version"], FORMAT_VERSION)
            if _digest(content) in path.stem:
                records.append(Experiment.from_json(content.decode(), path))
            else:
                warnings.warn(f"{path} is damaged; the shards hold a copy of it", stacklevel=2)
    return records


def _widest(folder: Path, history: Sequence[Experiment]) -> Experiment | None:
    """The last of the experiments with the most configurations, stretched to hold all runs."""
    ordered = sorted(history, key=lambda experiment: len(experiment.configs))
    for other in ordered[:-1]:
        if missing := ordered[-1].lacks(other):
            raise ValueError(f"{folder} holds two different experiments; only one has {missing}")
    return ordered[-1].merged(history) if ordered else None


def _check_same(folder: Path, stored: Experiment, wanted: Experiment) -> None:
    if (missing := wanted.lacks(stored)) and stored.lacks(wanted):
        raise ValueError(
            f"{folder} holds a different experiment, with {missing}; "
            "choose another folder, or keep every value of the stored spec"
        )


def _check_unchanged(folder: Path, stored: Experiment, wanted: Experiment) -> None:
    known = [config for config in wanted.configs if config.identity in stored.numbers]
    changes = [wanted.changes_since(stored, config) for config in wanted.configs]
    if parts := [*dict.fromkeys(part for own in changes for part in own)]:
        raise ValueError(
            f"{folder} holds runs of other code; since then these have changed: "
            f"{', '.join(parts[:8])}. Add --recompute, or recompute=True, to redo the "
            f"{sum(map(bool, changes)):,} of {len(changes):,} configurations that use them; "
            "the old runs stay on the disk"
        )
    unpinned = wanted.fingerprints.keys() - stored.fingerprints.keys()
    if any(unpinned.intersection(config.fingerprinted) for config in known):
        warnings.warn(
            f"{folder} is from a release that kept no fingerprints, so your own code is taken "
            "to be as it was then; if it isn't, use another folder",
            stacklevel=1,
        )


def _no_sweep(folder: Path) -> ValueError:
    if not folder.is_dir():
        return ValueError(f"{folder} is not a folder")
    inside = [str(path) for path in sorted(folder.iterdir()) if holds_sweep(path)]
    return ValueError(f"{folder} holds no sweep" + (f"; try {', '.join(inside)}" if inside else ""))


def _is_intact(shard: Path, repair: bool) -> bool:
    with contextlib.suppress(FileNotFoundError):  # another part has just set it aside
        if _digest(shard.read_bytes()) in shard.stem:
            return True
        fate = "are computed again" if repair else "count as not done"
        warnings.warn(f"{shard} is damaged, so its runs {fate}", stacklevel=3)
        if repair:
            shard.replace(shard.with_suffix(".damaged"))
    return False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
