"""Discovery methods side by side: each is tuned on half the goals, and scored on the rest."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxopts.core.checks import naming, plain_name, unknown
from jaxopts.discovery.search.racing import HEAT
from jaxopts.studies.leaderboard.entry import (
    BOARDS,
    CONTENDERS,
    Contender,
    Effort,
    Entry,
    board_named,
)
from jaxopts.studies.leaderboard.standings import findings
from jaxopts.studies.study import Findings, Study
from jaxopts.studies.workspace import Workspace
from jaxopts.sweeps.spec.names import imported, importing_from, is_own
from jaxopts.sweeps.user_code.conformance import check_discovery


@dataclasses.dataclass(kw_only=True)
class Leaderboard(Study):
    """Every method that applies, and the user's. A quick run has a few, on four rooms.

    Attributes:
        method: the user's own methods.
        domain: the boards to run, if not all.
    """

    flags = (*Study.flags, "method", "domain")
    method: Sequence[str] = ()
    domain: Sequence[str] = ()

    def __post_init__(self) -> None:
        boards = [*dict.fromkeys(map(plain_name, self.domain))] or BOARDS[
            : 1 if self.quick else None
        ]
        for name in set(boards) - set(BOARDS):
            raise unknown("domain", name, BOARDS)
        self.entries = [
            self._entry(board, Contender(guest), str(Path.cwd()))
            for guest in dict.fromkeys(self.method)
            for board in _accepted_by(guest, boards)
        ]
        self.entries += [
            self._entry(board, each)
            for board in boards
            for each in CONTENDERS
            if each.quick or not self.quick
            if board_named(board).holds_out or not each.reads_goals
        ]

    def run(self, workspace: Workspace) -> Findings:
        """Each method at its best, and its gain over no options."""
        return findings(workspace.do({_file_name(entry): entry for entry in self.entries}))

    def _entry(self, board: str, contender: Contender, *paths: str) -> Entry:
        effort = _quick_effort(board) if self.quick else Effort()
        return Entry(
            board=board, contender=contender, effort=effort, seed=self.seed, import_paths=paths
        )


def _file_name(entry: Entry) -> str:
    label = entry.contender.label.replace(":", "..")
    return f"{entry.board}-entries/{label}-{entry.contender.agents[0]}"


def _quick_effort(board: str) -> Effort:
    """Each goal gets at least two runs, or the intervals would miss that goal's noise."""
    runs = 2 * len(board_named(board).held_out.goals)
    return Effort(settings=9, tuning=24, heats=math.ceil(runs / (Effort().replicates * HEAT)))


def _accepted_by(guest: str, boards: Sequence[str]) -> list[str]:
    """The boards on which a user's method works, of which there must be one."""
    if not is_own(guest):
        raise ValueError(f'--method must be your own "module:attribute", not "{guest}"')
    errors = {}
    for board in boards:
        try:
            with naming(f"{guest} on {board}"), importing_from([str(Path.cwd())]):
                check_discovery(imported(guest), board_named(board).training)
        except ValueError as error:
            errors[board] = error
    for problem in errors.values():
        if len(errors) == len(boards):
            raise problem
        warnings.warn(f"left out: {problem}", stacklevel=1)
    return [board for board in boards if board not in errors]
