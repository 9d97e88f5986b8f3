"""Whole `jaxopts run` commands: their scaling with cores and with runs, and their overhead."""

import subprocess
import sys
import tempfile
from pathlib import Path

from commands import Cost, command

LONG_SEEDS = 1000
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
import os; os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
from timing import race
from workload import STEPS, small_world
for timing in race({g: small_world(g).ensemble(256) for g in (None, 17)}, rounds=15).values():
    print(256 * STEPS / timing.warm)
"""


def sweep(workers: int, **sizes: object) -> tuple[Cost, Cost]:
    """The costs of a sweep and of its report."""
    with tempfile.TemporaryDirectory() as scratch:
        spec, out, cache = (Path(scratch, name) for name in ("spec.toml", "out", "cache"))
        spec.write_text(SPEC.format(**sizes))
        running = command("run", spec, "--out", out, "--workers", workers, cache=cache)
        return running, command("report", out, cache=cache)


def bare_rates() -> list[float]:
    """The steps per second of a warm `jit(vmap(...))` on one core, with many goals and with one."""
    line = [sys.executable, "-c", BARE_KERNEL]
    output = subprocess.check_output(line, cwd=Path(__file__).parent)
    return [float(rate) for rate in output.split()]


def long_sweep() -> None:
    """Two cores against one, and both against the bare kernel."""
    steps, bare, rates = 104 * LONG_SEEDS * 40_000, bare_rates(), []
    print(f"\nA long sweep: {steps:,} steps, with start-up, compilation and storage")
    print(
        f"bare kernel: {bare[0] / 1e6:.1f} M steps/s with many goals, {bare[1] / 1e6:.1f} with one"
    )
    for workers in (1, 2):
        running, _ = sweep(workers, steps=40_000, tasks='"all"', seeds=LONG_SEEDS, alphas=0.1)
        rates.append(steps / running.seconds)
        shares = " and ".join(f"{rates[-1] / (workers * rate):.0%}" for rate in bare)
        print(
            f"{workers} worker(s): {rates[-1] / 1e6:.1f} M steps/s in {running.seconds:.0f} s, "
            f"{rates[-1] / rates[0]:.2f}× one worker, {shares} of the bare kernel"
        )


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
