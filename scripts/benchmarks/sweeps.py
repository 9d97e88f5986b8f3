"""Whole `jaxopts run` commands: their overhead, and their scaling with the runs."""

import subprocess
import sys
import tempfile
from pathlib import Path

from commands import Cost, command

LONG_SEEDS = 4808  # 2 × 10¹⁰ steps
SHORT_STEPS = 100

SPEC = """
steps = {steps}
tasks = {tasks}
seeds = {seeds}
[domain]
name = "four-rooms"
[agent]
alpha = [{alphas}]
[[options]]
name = "small-world"
"""

BARE_KERNEL = """
import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
from timing import race
from workload import STEPS, small_world
print(2048 * STEPS / race({"": small_world(None).ensemble(2048)}, rounds=9)[""].warm)
"""


def sweep(workers: int, **sizes: object) -> tuple[Cost, Cost]:
    """The costs of a sweep and of its report."""
    with tempfile.TemporaryDirectory() as scratch:
        spec, out, cache = (Path(scratch, name) for name in ("spec.toml", "out", "cache"))
        spec.write_text(SPEC.format(**sizes))
        running = command("run", spec, "--out", out, "--workers", workers, cache=cache)
        return running, command("report", out, cache=cache)


def bare_rate() -> float:
    """The steps per second of a warm `jit(vmap(...))` on two cores."""
    line = [sys.executable, "-c", BARE_KERNEL]
    return float(subprocess.check_output(line, cwd=Path(__file__).parent))


def long_sweep() -> None:
    """Two workers against the bare kernel, which is timed before and after them."""
    steps, bare = 104 * LONG_SEEDS * 40_000, bare_rate()
    running, _ = sweep(2, steps=40_000, tasks='"all"', seeds=LONG_SEEDS, alphas=0.1)
    rate, bare = steps / running.seconds, (bare + bare_rate()) / 2
    print(f"\nA long sweep: {steps:,} steps, with start-up, compilation and storage")
    print(
        f"{rate / 1e6:.0f} M steps/s in {running.seconds:.0f} s on two workers, which is ", end=""
    )
    print(f"{rate / bare:.0%} of the bare kernel's {bare / 1e6:.0f} on both cores")


def many_runs() -> None:
    """Ten times the runs."""
    print(f"\nShort runs of {SHORT_STEPS} steps on two workers, and their report")
    costs = []
    for seeds in (250, 2500):
        alphas = "0.1, 0.2, 0.4, 0.8"
        running, report = sweep(2, steps=SHORT_STEPS, tasks=100, seeds=seeds, alphas=alphas)
        costs.append(Cost(running.seconds + report.seconds, max(running.memory, report.memory)))
        print(
            f"{400 * seeds:9,} runs"
            f"  sweep {running.seconds:5.1f} s, {running.memory / 1e6:5,.0f} MB"
            f"  report {report.seconds:5.1f} s, {report.memory / 1e6:5,.0f} MB"
        )
    few, many = costs
    print(
        f"time grows {many.seconds / few.seconds:.1f}×, peak memory {many.memory / few.memory:.2f}×"
    )


if __name__ == "__main__":
    long_sweep()
    many_runs()
