"""One batch in a user's own process with no settings: on all cores, and pinned to one."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

CALLER = """
from timing import race
from workload import STEPS, small_world
print(256 * STEPS / race({"": small_world(None).ensemble(256)}, rounds=25)[""].warm)
"""
PINNED = "import os; os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})"


def rate(script: str) -> float:
    """Millions of steps a second, in a new process."""
    line, folder = [sys.executable, "-c", script], Path(__file__).parent
    return float(subprocess.check_output(line, cwd=folder)) / 1e6


if not hasattr(os, "sched_setaffinity"):
    sys.exit("error: this system can't pin a process to a core")

pairs = [(rate(CALLER), rate(PINNED + CALLER)) for _ in range(3)]
free, pinned = map(statistics.median, zip(*pairs, strict=True))
print(f"\nMacroQ in one process: {pinned:.1f} M steps/s on one core")
print(f"{free:.1f} on all {len(os.sched_getaffinity(0))}, which is {free / pinned:.2f}×")
