"""The headline experiments of the newer papers on options, each in a section of its own.

A section is a module with `measure(quick, seed)`, and a pure `findings(measured)`.
"""

from collections.abc import Sequence
from typing import Any

from jaxopts.studies.skills import covering as skills_covering
from jaxopts.studies.skills import deep_sea as skills_deep_sea
from jaxopts.studies.skills import louvain as skills_louvain
from jaxopts.studies.skills import subtasks as skills_subtasks
from jaxopts.studies.study import Datasets, Findings

SECTIONS: Sequence[Any] = (skills_louvain, skills_subtasks, skills_covering, skills_deep_sea)

_REMARK = """A reference is the mean of an independent implementation of the same protocol.
The claims, the published means and some constants were not checked against the papers;
see docs/studies/skills.md."""


def measure(quick: bool = False, seed: int = 0) -> dict[str, Any]:
    """Runs every section."""
    return {"measured": [section.measure(quick, seed) for section in SECTIONS]}


def findings(datasets: Datasets, measured: Sequence[Any]) -> Findings:
    """Those of all sections, in order."""
    parts = [section.findings(own) for section, own in zip(SECTIONS, measured, strict=True)]
    return Findings(
        tables=[table for part in parts for table in part.tables],
        claims=[claim for part in parts for claim in part.claims],
        remark=_REMARK,
        csv={"table": [row for part in parts for row in part.csv["table"]]},
        figures={stem: draw for part in parts for stem, draw in part.figures.items()},
    )
