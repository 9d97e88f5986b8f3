"""Says what can't be compiled, and where the user wrote it."""

import contextlib
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
)


class Unsupported(Exception):
    """Something that the compiler has no rule for.

    Attributes:
        what: such as "the operation digamma".
        line: the file and line that asked for it, if that is known.
    """

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what, self.line = what, ""

    def __str__(self) -> str:
        return f"{self.what} at {self.line}" if self.line else self.what

    def locate(self, sources: Sequence[Any]) -> None:
        """Takes the user's innermost line among JAX's source records, unless it has a line."""
        frames = (f for source in sources if source.traceback for f in source.traceback.frames)
        lines = (f"{f.file_name}:{f.line_num}" for f in frames if _is_users(f.file_name))
        self.line = self.line or next(lines, "")


@contextlib.contextmanager
def located(sources: Sequence[Any]) -> Iterator[None]:
    """Locates an `Unsupported` that is raised inside."""
    try:
        yield
    except Unsupported as error:
        error.locate(sources)
        raise


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES)
