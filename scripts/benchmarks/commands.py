"""The time and memory that a whole command takes."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    """Wall-clock seconds, and the peak of the resident memory summed over all processes."""

    seconds: float
    memory: int


def command(*arguments: object, cache: Path) -> Cost:
    """Runs jaxopts with the given compilation cache."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    start, peak = time.perf_counter(), 0
    line = [sys.executable, "-m", "jaxopts", *map(str, arguments)]
    process = psutil.Popen(line, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        time.sleep(0.25)
    if process.returncode:
        sys.exit(process.returncode)
    return Cost(time.perf_counter() - start, peak)
