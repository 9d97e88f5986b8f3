"""Computes shards in worker processes on this machine.

They are plain subprocesses, so a caller needs no `__main__` guard and may be a notebook.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import warnings
from collections.abc import Generator
from typing import Any

import jax

from jaxopts.sweeps import worker
from jaxopts.sweeps.compute import Result, Shard
from jaxopts.sweeps.devices import Workforce
from jaxopts.sweeps.errors import SweepError
from jaxopts.sweeps.shards import Queue, Work

ATTEMPTS = 3


def compute_locally(
    shards: Queue, workforce: Workforce
) -> Generator[tuple[Work, Result], None, None]:
    """Yields results as they finish. Closing the generator ends the workers."""
    outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    # A slow disk holds the workers up, so that results can't pile up in memory.
    room = threading.Semaphore(2 * workforce.workers)
    workers = [_Worker(_environment(n, workforce)) for n in range(workforce.workers)]

    def serve(process: _Worker) -> None:
        try:
            while room.acquire() and (taken := shards.take(process.compiled)):
                outbox.put((taken[0], process.compute(taken[1])))
            process.close()
            outbox.put(None)
        except BaseException as error:
            outbox.put(error)

    try:
        for process in workers:
            threading.Thread(target=serve, args=(process,), daemon=True).start()
        for _ in workers:
            while (message := outbox.get()) is not None:
                if isinstance(message, BaseException):
                    raise message
                yield message
                room.release()
    finally:
        for process in workers:
            process.close()
        room.release(len(workers))


class _Worker:
    """One process, which starts when it is first needed, and again if it dies."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.compiled: set[str] = set()
        self._environment = environment
        self._lock = threading.Lock()
        self._process: Any = None
        self._closed = False

    def compute(self, shard: Shard) -> Result:
        for _ in range(ATTEMPTS):
            process = self._running()
            try:
                worker.send(process.stdin, shard)
                answer = pickle.loads(worker.receive(process.stdout))
            except (EOFError, OSError):
                status = self._stop()
                if not self._closed:
                    warnings.warn(
                        f"a worker died with status {status}; restarting it", stacklevel=1
                    )
                continue
            if isinstance(answer, str):
                raise SweepError(answer)
            return answer
        raise SweepError(
            f"a worker died {ATTEMPTS} times on one shard; if memory ran out, use fewer workers"
        )

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _running(self) -> Any:
        with self._lock:
            if self._closed:
                raise SweepError("the sweep was stopped")
            if self._process is None:
                command, pipe = [sys.executable, "-P", worker.__file__], subprocess.PIPE
                self._process = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, env=self._environment
                )
            return self._process

    def _stop(self) -> int | None:
        with self._lock:
            process, self._process = self._process, None
            if process is None:
                return None
            process.kill()
            with contextlib.suppress(OSError), process:  # closes the pipes, and waits
                pass
            return process.wait()


def _environment(number: int, workforce: Workforce) -> dict[str, str]:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    if cache := jax.config.values["jax_compilation_cache_dir"]:
        environment["JAX_COMPILATION_CACHE_DIR"] = cache
        environment.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if not workforce.gpus:
        # One XLA thread is as fast as a pinned core, and two sweeps can't pin the same one.
        return environment | {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1"}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(gpu) for gpu in range(workforce.gpus)]
    return environment | {
        "CUDA_VISIBLE_DEVICES": gpus[number % workforce.gpus],
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
