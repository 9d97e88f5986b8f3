"""How a sweep fails, and how the failure of a user's code is told."""

import contextlib
import traceback
from collections.abc import Iterator


class SweepError(RuntimeError):
    """A sweep could not go on. Its finished shards are kept."""


@contextlib.contextmanager
def calling_users_code(activity: str) -> Iterator[None]:
    """Turns any exception of a user's code into one line that says where it came from."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = ("site-packages", "jaxopts/", "<", "/lib/python")
        own = [f for f in frames if not any(part in f.filename for part in libraries)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        summary = str(error).strip().partition("\n")[0]
        raise ValueError(f"{activity} raised {type(error).__name__}: {summary}{place}") from error
