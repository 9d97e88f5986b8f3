"""Runs a study in its folder."""

import importlib
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from jaxopts.core.files import check_version, read_text, write_atomically, write_csv, write_netcdf
from jaxopts.plots.style import save, styled
from jaxopts.studies.jobs import Jobs
from jaxopts.studies.study import Findings
from jaxopts.sweeps.running.executors import Executor
from jaxopts.sweeps.running.runner import Schedule, open_sweep
from jaxopts.sweeps.store.folder import check_vacant, unless_read_only

_RECORD, _FORMAT_VERSION = "study.json", 1

_CHOICES = ("method", "domain")
"""These flags only choose among a folder's jobs, so they may change from one call to the next."""


def reproduce(
    name: str,
    flags: Mapping[str, Any],
    folder: Path,
    executor: Executor,
    carry_out: Callable[[Schedule | Jobs], list[xr.Dataset]],
) -> Findings:
    """Computes what the folder lacks, each sweep in a subfolder, and writes the study's files."""
    study = importlib.import_module(f"jaxopts.studies.{name.replace('-', '_')}")
    stages: dict[str, Any] = {
        s: getattr(study, s, lambda: {}) for s in ("specs", "jobs", "measure")
    }
    taken = {stage: inspect.signature(call).parameters.keys() for stage, call in stages.items()}
    for flag in flags.keys() - set().union(*taken.values()):
        raise ValueError(f"--{flag} does not apply to {name}")

    def called(stage: str) -> Any:
        given = {**flags, "folder": folder}
        return stages[stage](**{key: given[key] for key in taken[stage] & given})

    specs, jobs = called("specs"), called("jobs")
    _reserve(folder, {"study": name} | {k: v for k, v in flags.items() if k not in _CHOICES})
    measured = called("measure")
    sweeps = [open_sweep(specs[key], folder / key, recompute=True, base=folder) for key in specs]
    datasets = carry_out(Schedule(sweeps, executor)) if sweeps else []
    if jobs:
        datasets += carry_out(Jobs({folder / f"{key}.nc": jobs[key] for key in jobs}, executor))
    findings = study.findings(dict(zip([*specs, *jobs], datasets, strict=True)), **measured)
    with unless_read_only():
        _write(folder, findings)
    return findings


def _reserve(folder: Path, record: dict[str, Any]) -> None:
    """Marks the folder as this study's, unless it holds other results."""
    path = folder / _RECORD
    check_vacant(folder, ours=path.exists())
    if path.exists():
        try:
            stored = dict(json.loads(read_text(path, 2**20)))
        except (ValueError, TypeError):
            raise ValueError(f"{path} is damaged; choose another folder") from None
        check_version(path, stored.pop("format_version", None), _FORMAT_VERSION)
        if stored != record:
            problem = f"holds a different experiment, {json.dumps(stored)}"
            raise ValueError(f"{folder} {problem}; choose another folder")
        return
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps({"format_version": _FORMAT_VERSION} | record).encode())


def _write(folder: Path, findings: Findings) -> None:
    for stem, rows in {**findings.csv, "claims": [c._asdict() for c in findings.claims]}.items():
        if rows:
            write_csv(folder / f"{stem}.csv", rows)
    for stem, dataset in findings.netcdf.items():
        write_netcdf(folder / f"{stem}.nc", dataset)
    with styled():
        for stem, draw in findings.figures.items():
            save(draw(), folder / f"{stem}.png", folder / f"{stem}.pdf")
