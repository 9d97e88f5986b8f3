"""Runs a study in its folder."""

import json
import pkgutil
from collections.abc import Mapping
from pathlib import Path

from jaxopts.core.files import check_version, read_text, write_atomically, write_csv, write_netcdf
from jaxopts.plots.style import save, styled
from jaxopts.studies import STUDIES
from jaxopts.studies.study import Findings, Study
from jaxopts.studies.workspace import Workspace
from jaxopts.sweeps.store.folder import check_vacant, unless_read_only

_RECORD, _FORMAT_VERSION = "study.json", 1

_CHOICES = ("method", "domain")
"""These flags only choose among a folder's jobs, so they may change from one call to the next."""


def reproduce(name: str, flags: Mapping[str, object], workspace: Workspace) -> Findings:
    """Runs one of `STUDIES`, and writes its files."""
    kind = pkgutil.resolve_name(f"jaxopts.studies.{STUDIES[name]}")
    for flag in flags.keys() - kind.flags:
        raise ValueError(f"--{flag} does not apply to {name}")
    study: Study = kind(**flags)
    fixed = {flag: value for flag, value in flags.items() if flag not in _CHOICES}
    _reserve(workspace.folder, {"study": name} | fixed)
    findings = study.run(workspace)
    with unless_read_only():
        _write(workspace.folder, findings)
    return findings


def _reserve(folder: Path, record: dict[str, object]) -> None:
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
