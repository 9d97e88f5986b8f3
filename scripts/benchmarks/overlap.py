"""How busy a sweep keeps a GPU. It needs none: a stand-in takes as long as the kernel would."""

import contextlib
import os
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from sweeps import SPEC

from jaxopts.sweeps.plan import sources
from jaxopts.sweeps.running import executors, runner, simulate

RATE, STEPS, RUNS = 1e10, 40_000, 4 * 10**6

DEVICE = ThreadPoolExecutor(1)


class Pending:
    """An array that is there once the device has come to it."""

    def __init__(self, launch: Future, shape: tuple[int, ...]) -> None:
        self.launch, self.shape = launch, shape

    def __array__(self) -> np.ndarray:
        self.launch.result()
        return np.ones(self.shape, np.float32)


def compute(runs: int) -> None:
    """Takes a kernel's time, and logs when it began and ended."""
    start = time.perf_counter()
    time.sleep(runs * STEPS / RATE)
    with Path(os.environ["LAUNCHES"]).open("a") as log:
        print(start, time.perf_counter(), file=log)


def stand_in(_, keys: np.ndarray, *__) -> dict[str, Pending]:
    """Like the kernel, it returns at once, and waits its turn on the device."""
    launch, runs = DEVICE.submit(compute, len(keys)), len(keys)
    shapes = dict.fromkeys(("total_reward", "episodes", "decisions"), (runs,))
    scores = {name: Pending(launch, shape) for name, shape in shapes.items()}
    return scores | {"curve": Pending(launch, (runs, 100)), "stranded": np.zeros(runs, np.int8)}


def busy(folder: Path) -> float:
    """The share of the time from its first launch to its last in which the device computes."""
    spec, os.environ["LAUNCHES"] = folder / "spec.toml", str(folder / "launches")
    spec.write_text(SPEC.format(steps=STEPS, tasks=100, seeds=RUNS // 100, alphas=0.1))
    with mock.patch.object(executors, "_gpus", return_value=[60 * 10**9]):
        processes = executors.Processes(None, 1)
    with contextlib.closing(processes):
        processes.result(processes.submit(0, lambda: __import__("overlap").RATE))
        runner.Workload([runner.open_sweep(spec, folder / "out")], processes).carry_out()
    starts, ends = np.loadtxt(folder / "launches").T
    return (ends - starts).sum() / (ends[-1] - starts[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        share = busy(Path(scratch))
    print(f"\nA stand-in for a GPU at {RATE:.0e} steps a second is busy {share:.0%} of the time")
else:  # in the worker
    simulate._learn_batch = stand_in
    sources._OnDevice.draw = sources.SetSource.draw
