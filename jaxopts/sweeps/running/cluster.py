"""The workers of a Dask cluster."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jaxopts.core import resources
from jaxopts.core.checks import missing_extra
from jaxopts.sweeps.errors import SweepError
from jaxopts.sweeps.running.executors import Workforce, perform, pickled

T = TypeVar("T")

_CONNECT_SECONDS = 10


class Cluster:
    """A connection to a Dask scheduler. Its workers need jaxopts, but no shared disk."""

    host_memory = sys.maxsize

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise missing_extra("a scheduler", "cluster") from None
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None

    @functools.cached_property
    def workforce(self) -> Workforce:
        """Waits for a first worker, and takes the others to be like it."""
        if not self._threads():
            warnings.warn("the scheduler has no workers yet; waiting for one", stacklevel=1)
        memory, gpus = self.result(self.submit(0, _describe_dask_worker))
        return Workforce(max(1, self._threads()), memory, gpus)

    def slots(self) -> int:
        """Two tasks for each thread that there is now, so that none waits for the network."""
        return 2 * max(1, self._threads())

    def submit(self, slot: int, task: Callable[[], T], paths: Sequence[str] = ()) -> Any:
        """Starts a task anywhere. As bytes it is opaque to Dask, which would search its fields."""
        return self._client.submit(_perform_on_dask, pickled(task), paths, pure=False)

    def result(self, future: Any) -> Any:
        """That of a task. Dask itself repeats one whose worker has died."""
        try:
            return future.result()
        except BaseException as error:
            if future.cancelled():
                raise _scheduler_is_gone() from None
            if not isinstance(error, Exception):
                raise
            raise SweepError(f"on the Dask cluster, {str(error).partition(chr(10))[0]}") from error

    def close(self) -> None:
        """Cancels the tasks under way, and leaves the cluster running."""
        self._client.close()

    def _threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception:
            raise _scheduler_is_gone() from None


def _perform_on_dask(task: bytes, paths: Sequence[str]) -> Any:
    from distributed import get_worker

    # As for local workers. It has an effect only before JAX's backend starts.
    os.environ.setdefault("PJRT_NPROC", str(get_worker().state.nthreads))
    return perform(task, paths)


def _describe_dask_worker() -> tuple[int, int]:
    """The memory for each of its threads, and whether it has a GPU."""
    from distributed import get_worker

    worker, gpus = get_worker(), resources.free_memory_of_gpus()
    host_memory = worker.memory_manager.memory_limit or resources.host_memory()
    return min(gpus, default=host_memory) // worker.state.nthreads, int(bool(gpus))


def _scheduler_is_gone() -> SweepError:
    return SweepError("the Dask scheduler is gone; finished runs are kept, so run it again")
