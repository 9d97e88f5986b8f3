#!/usr/bin/env python3
"""Measures jaxopts beside its peers, in one run. Needs the extra: pip install ".[benchmark]".

Usage: scripts/benchmark.py [SECTION ...]

By default it runs all sections but the GPU's. Each runs in a process of its own, so that it can
choose its cores, its precision and its device before JAX starts.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ONE_CORE = (
    "learning",
    "options",
    "widths",
    "learners",
    "recorders",
    "lifelong",
    "planning",
    "graphs",
)
SECTIONS = (*ONE_CORE, "threads", "sweeps", "overlap", "studies", "gpu")


def run_section(name: str) -> int:
    """Runs one section, and returns its exit status."""
    environment = os.environ | ({} if name == "gpu" else {"JAX_PLATFORMS": "cpu"})
    pin = None
    if name in ONE_CORE:
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        if hasattr(os, "sched_setaffinity"):
            core = max(os.sched_getaffinity(0))
            pin = lambda: os.sched_setaffinity(0, {core})  # noqa: E731
    script = Path(__file__).with_name("benchmarks") / f"{name}.py"
    return subprocess.run([sys.executable, script], env=environment, preexec_fn=pin).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    sections = parser.parse_args().sections or SECTIONS[:-1]
    if set(sections) - set(SECTIONS):
        parser.error(f"choose from {', '.join(SECTIONS)}")
    if set(sections) & set(ONE_CORE) and not importlib.util.find_spec("simpleoptions"):
        parser.error('the peers are in an extra: pip install ".[benchmark]"')
    sys.exit(max([run_section(name) for name in sections]))
