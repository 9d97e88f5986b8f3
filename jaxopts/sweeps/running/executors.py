"""Local worker processes, and how any worker performs a task.

It imports no JAX, so that a new process heeds Ctrl-C and its parent's death from the start.
"""

import contextlib
import functools
import gc
import importlib.util
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import cloudpickle
import loky

from jaxopts.core import resources
from jaxopts.sweeps.errors import SweepError, calling_users_code

T = TypeVar("T")

PROCESS_BYTES = 500 * 10**6
_TASKS_OF_A_GPU = 2
"""While the GPU computes one, the other is handed back or prepared."""
_CACHE_SETTINGS = (
    "jax_enable_compilation_cache",
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_persistent_cache_min_entry_size_bytes",
)

_turn = threading.Semaphore()
"""A worker's tasks take turns, so users' code needn't be safe for threads."""


class Workforce(NamedTuple):
    """Some `workers`, the `memory` that each can use, and the `gpus` that they are dealt among."""

    workers: int
    memory: int
    gpus: int = 0


class Executor(Protocol):
    """Local processes or a cluster. `Processes` says what each of these is."""

    host_memory: int

    @property
    def workforce(self) -> Workforce: ...
    def slots(self) -> int: ...
    def submit(self, slot: int, task: Callable[[], T], paths: Sequence[str] = ()) -> Future[T]: ...
    def result(self, future: Future[T]) -> T: ...
    def close(self) -> None: ...


class Processes:
    """Local processes: by default one for each GPU, or else for each core that memory allows."""

    def __init__(self, workers: int | None, most_cores: int) -> None:
        self.host_memory, gpus = resources.host_memory(), _gpus()
        fitting = max(1, (self.host_memory - PROCESS_BYTES) // (PROCESS_BYTES + 2**27))
        workers = workers or min(len(gpus) or min(resources.cores(), most_cores), fitting)
        memory = min(gpus) // -(-workers // len(gpus)) if gpus else self.host_memory // workers
        self.workforce = Workforce(workers, memory, len(gpus))
        self._pools: dict[int, loky.ProcessPoolExecutor] = {}
        self._listeners = ThreadPoolExecutor(self.slots())

    def warm_up(self, module: str) -> None:
        """Has the first few processes import a module, while their work is being prepared."""
        for slot in range(min(self.workforce.workers, 4)):
            self.submit(slot, functools.partial(_import, module))

    def slots(self) -> int:
        """How many tasks may be under way."""
        return self.workforce.workers * (_TASKS_OF_A_GPU if self.workforce.gpus else 1)

    def submit(self, slot: int, task: Callable[[], T], paths: Sequence[str] = ()) -> Future[T]:
        """Starts a task in a slot's process, which starts when needed, and again if it dies."""
        worker = slot % self.workforce.workers
        with contextlib.suppress(KeyError, BrokenExecutor):
            return self._start(self._pools[worker], pickled(task), paths)
        self._pools[worker] = _process(environment(worker, self.workforce))
        return self.submit(slot, task, paths)

    def result(self, future: Future[T]) -> T:
        """That of a task that has ended. It raises BrokenExecutor if the process died."""
        try:
            return future.result()
        except ValueError as error:
            raise SweepError(str(error)) from None

    def close(self) -> None:
        """Ends the processes at once."""
        for pool in self._pools.values():
            pool.shutdown(kill_workers=True)
        self._pools.clear()

    def _start(self, pool: loky.ProcessPoolExecutor, task: bytes, paths: Sequence[str]) -> Future:
        """A pool does one call at a time, so a GPU's tasks get a thread and a pipe each."""
        if not self.workforce.gpus:
            return pool.submit(perform, task, paths)
        folder = tempfile.TemporaryDirectory(prefix="jaxopts-")
        os.mkfifo(pipe := Path(folder.name, "outcome"))
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)  # the worker may never open its end
        begun = pool.submit(_perform_on_a_thread, task, paths, pipe)

        def listen() -> Any:
            with os.fdopen(reader, "rb") as stream:
                with folder:
                    begun.result()
                os.set_blocking(reader, True)
                try:
                    result, error = pickle.load(stream)
                except (EOFError, pickle.UnpicklingError):
                    pool.submit(os.getpid).result()  # which fails once the pool knows of the death
                    raise
            if error is not None:
                raise error
            return result

        return self._listeners.submit(listen)


def in_a_new_process(task: Callable[[], T], paths: Sequence[str] = (), **variables: str) -> T:
    """The result of a task, in a process that has imported nothing yet, and ends with it."""
    pool = _process(variables)
    try:
        return pool.submit(perform, pickled(task), paths).result()
    except BrokenExecutor:
        raise SweepError("a new process died while it imported what the sweep needs") from None
    finally:
        pool.shutdown(kill_workers=True)


def environment(worker: int, workforce: Workforce) -> dict[str, str]:
    """The variables that a local worker gets beside its parent's."""
    variables = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if "jax" in sys.modules:  # whose cache the user may have set up in code
        settings = sys.modules["jax"].config.values
        for name in _CACHE_SETTINGS:
            variables[name.upper()] = "" if settings[name] is None else str(settings[name])
    if not workforce.gpus:
        # One XLA thread is as fast as a pinned core, and two sweeps can't pin the same one.
        return variables | {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1"}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(gpu) for gpu in range(workforce.gpus)]
    if platforms := os.environ.get("JAX_PLATFORMS"):  # the CPU checks the GPU's kernels
        variables["JAX_PLATFORMS"] = platforms if "cpu" in platforms else f"{platforms},cpu"
    return variables | {"CUDA_VISIBLE_DEVICES": gpus[worker % workforce.gpus]}


def _gpus() -> list[int]:
    """The free memory of each GPU. Another process looks, so that this one stays off them."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return []
    try:  # not every allocator knows its limit
        return in_a_new_process(resources.free_memory_of_gpus, XLA_PYTHON_CLIENT_ALLOCATOR="bfc")
    except ValueError as error:
        raise ValueError(
            f"JAX can't start ({error}); set JAX_PLATFORMS=cpu to use the CPU"
        ) from None


def _process(variables: dict[str, str]) -> loky.ProcessPoolExecutor:
    """One process, which needs no `__main__` guard. Loky would take compiled code for a leak."""
    always = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
    return loky.ProcessPoolExecutor(
        1, env=always | variables, initializer=_start, initargs=(os.getpid(),)
    )


def _start(parent: int) -> None:
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    gc.set_threshold(100_000)  # imports and tracing make many objects, and little garbage
    os.dup2(2, 1)  # what users' code prints must not get among the results
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"  # type: ignore[assignment]
    threading.Thread(target=follow_parent, daemon=True).start()


def pickled(task: Callable[[], object]) -> bytes:
    """A task as it travels to a worker."""
    try:
        return cloudpickle.dumps(task)
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(
            f"an object can't be sent to a worker ({error}); put it in a module"
        ) from None


def _import(module: str) -> None:
    importlib.import_module(module)


def perform(task: bytes, paths: Sequence[str]) -> Any:
    """Runs a pickled task in a worker, which may import from `paths`."""
    sys.path.extend(path for path in paths if path not in sys.path)
    with _turn, calling_users_code("a worker"):
        return pickle.loads(task)()


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Inside, a task waits for its device, and lets the worker's other tasks go on."""
    _turn.release()
    try:
        yield
    finally:
        _turn.acquire()


def _perform_on_a_thread(task: bytes, paths: Sequence[str], pipe: Path) -> None:
    stream = pipe.open("wb")

    def answer() -> None:
        with stream:
            try:
                outcome: tuple[Any, Exception | None] = perform(task, paths), None
            except Exception as error:
                outcome = None, error
            cloudpickle.dump(outcome, stream)

    threading.Thread(target=answer, daemon=True).start()
