"""Computes shards on a dask.distributed cluster. Its workers need jaxopts, but no shared disk."""

import contextlib
import os
import pickle
import queue
import warnings
from collections.abc import Generator
from typing import Any

from jaxopts.core.checks import missing_extra
from jaxopts.sweeps.compute import Result, compute
from jaxopts.sweeps.devices import Workforce, free_memory_of_gpus
from jaxopts.sweeps.errors import SweepError
from jaxopts.sweeps.methods import blaming
from jaxopts.sweeps.shards import Queue, Work

_CONNECT_SECONDS = 10


class Cluster:
    """A connection to a scheduler. Closing it cancels the shards under way."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise missing_extra("a scheduler", "cluster") from None
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None

    def close(self) -> None:
        """Leaves the cluster running."""
        self._client.close()

    def workforce(self) -> Workforce:
        """Waits for a first worker, and takes the others to be like it."""
        if not self._slots():
            warnings.warn("the scheduler has no workers yet; waiting for one", stacklevel=1)
        gpus, memory = self._result(self._client.submit(_describe_worker, pure=False))
        return Workforce(workers=max(1, self._slots()), memory=memory, gpus=gpus)

    def compute(self, shards: Queue) -> Generator[tuple[Work, Result], None, None]:
        """Yields results as they finish, keeping two shards in flight for each worker thread."""
        flying: dict[Any, Work] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        compiled: set[str] = set()
        while True:
            window = 2 * max(1, self._slots())
            while len(flying) < window and (taken := shards.take(compiled)):
                # As bytes, a shard is opaque to Dask, which would search its fields for tasks.
                future = self._client.submit(_compute, pickle.dumps(taken[1]), pure=False)
                future.add_done_callback(finished.put)
                flying[future] = taken[0]
            if not flying:
                return
            with contextlib.suppress(queue.Empty):  # then look again, for workers that have joined
                future = finished.get(timeout=2)
                yield flying.pop(future), self._result(future)

    def _slots(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise SweepError(f"the Dask scheduler is gone: {error}") from None

    def _result(self, future: Any) -> Any:
        if future.cancelled():
            raise SweepError("the Dask scheduler is gone; finished runs are kept, so run it again")
        try:
            return future.result()
        except Exception as error:
            raise SweepError(f"on the Dask cluster, {str(error).partition(chr(10))[0]}") from error


def _describe_worker() -> tuple[int, int]:
    """Whether the worker has a GPU, and the memory for each of its threads."""
    import distributed

    _use_one_thread()
    worker, gpus = distributed.get_worker(), free_memory_of_gpus()
    host_memory = worker.memory_manager.memory_limit or distributed.system.MEMORY_LIMIT
    return int(bool(gpus)), min(gpus, default=host_memory) // worker.state.nthreads


def _compute(pickled_shard: bytes) -> Result:
    _use_one_thread()
    with blaming("a worker"):
        return compute(pickle.loads(pickled_shard))


def _use_one_thread() -> None:
    """As for local workers. It has an effect only before JAX's backend starts."""
    import distributed

    os.environ.setdefault("PJRT_NPROC", str(distributed.get_worker().state.nthreads))
