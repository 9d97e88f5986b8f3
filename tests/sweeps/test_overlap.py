"""A GPU's worker has two tasks under way, so that one is ready when the other leaves the device."""

import contextlib
import functools
import os
import sys
import threading
from concurrent.futures import BrokenExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from jaxopts.sweeps.errors import SweepError
from jaxopts.sweeps.running import executors

BOTH = threading.Barrier(2, timeout=20)


def meets_the_other(number):
    with executors.waiting():
        BOTH.wait()
    return os.getpid(), np.full(10**6, number)


@pytest.fixture
def gpu_worker(monkeypatch):
    monkeypatch.setattr(executors, "_gpus", lambda: [10**9])
    with contextlib.closing(executors.Processes(None, 9)) as processes:

        def start(slot, *call):
            return processes.submit(slot, functools.partial(*call), [str(Path(__file__).parent)])

        yield processes, start


def test_two_tasks_wait_for_the_device_at_once_in_one_process(gpu_worker):
    processes, start = gpu_worker
    futures = [start(slot, meets_the_other, slot) for slot in range(processes.slots())]
    (one, zeros), (other, ones) = map(processes.result, futures)
    assert one == other != os.getpid() and zeros.sum() == 0 and ones.sum() == 10**6


def test_an_error_comes_back_and_a_process_that_died_is_replaced(gpu_worker):
    processes, start = gpu_worker
    with pytest.raises(SweepError, match="ZeroDivisionError"):
        processes.result(start(0, divmod, 1, 0))
    with pytest.raises(SweepError, match="SystemExit"):
        processes.result(start(0, sys.exit, 0))
    with pytest.raises(BrokenExecutor):
        processes.result(start(1, os._exit, 1))
    assert processes.result(start(0, divmod, 7, 2)) == (3, 1)


def test_tasks_leave_no_files_open_in_the_worker(gpu_worker):
    processes, start = gpu_worker
    counts = [processes.result(start(0, lambda: psutil.Process().num_fds())) for _ in range(20)]
    assert counts[-1] - counts[0] < 5  # the task before may still be closing its pipe
