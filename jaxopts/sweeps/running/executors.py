"""Local worker processes, and how shards are dealt to any workers.

It imports no JAX, so that a new process heeds Ctrl-C and its parent's death from the start.
"""

import collections
import contextlib
import functools
import gc
import importlib.util
import itertools
import os
import pickle
import queue
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, NamedTuple, Protocol, TypeVar

import cloudpickle
import loky

from jaxopts.core import resources
from jaxopts.sweeps.errors import SweepError, calling_users_code

T = TypeVar("T")

PROCESS_BYTES = 500 * 10**6
_ATTEMPTS = 3
_CACHE_SETTINGS = (
    "jax_enable_compilation_cache",
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_persistent_cache_min_entry_size_bytes",
)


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

    def warm_up(self, module: str) -> None:
        """Has the first few processes import a module, while their work is being prepared."""
        for slot in range(min(self.slots(), 4)):
            self.submit(slot, functools.partial(_import, module))

    def slots(self) -> int:
        """How many tasks may be under way."""
        return self.workforce.workers

    def submit(self, slot: int, task: Callable[[], T], paths: Sequence[str] = ()) -> Future[T]:
        """Starts a task in a slot's process, which starts when needed, and again if it dies."""
        with contextlib.suppress(KeyError, BrokenExecutor):
            return self._pools[slot].submit(perform, pickled(task), paths)
        self._pools[slot] = _process(environment(slot, self.workforce))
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


def in_a_new_process(task: Callable[[], T], paths: Sequence[str] = (), **variables: str) -> T:
    """The result of a task, in a process that has imported nothing yet, and ends with it."""
    pool = _process(variables)
    try:
        return pool.submit(perform, pickled(task), paths).result()
    except BrokenExecutor:
        raise SweepError("a new process died while it imported what the sweep needs") from None
    finally:
        pool.shutdown(kill_workers=True)


def environment(slot: int, workforce: Workforce) -> dict[str, str]:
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
    return variables | {"CUDA_VISIBLE_DEVICES": gpus[slot % workforce.gpus]}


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
    with calling_users_code("a worker"):
        return pickle.loads(task)()


class Dealt(Protocol):
    """What `computed` needs of some work. `Work` says what each of these is."""

    @property
    def shape(self) -> Hashable: ...
    @property
    def shard_count(self) -> int: ...
    @property
    def import_paths(self) -> Sequence[str]: ...
    def shards(self) -> Iterator[Callable[[], Any]]: ...


W = TypeVar("W", bound=Dealt)


def computed(work: Sequence[W], executor: Executor) -> Iterator[tuple[W, Any]]:
    """Yields results as they finish. A slow disk holds the workers up, so none can pile up."""
    dealer, finished, ready = _Dealer(work), queue.SimpleQueue[Future](), list[Any]()
    flying: dict[Future, tuple[int, W, Any, int]] = {}

    def start(slot: int, item: W, shard: Any, attempt: int = 1) -> None:
        future = executor.submit(slot, shard, item.import_paths)
        flying[future] = slot, item, shard, attempt
        future.add_done_callback(finished.put)

    while True:
        for slot in sorted(set(range(executor.slots())) - {each[0] for each in flying.values()}):
            if dealt := dealer.deal(slot):
                start(slot, *dealt)
        while ready:
            yield ready.pop()
        if not flying:
            return
        with contextlib.suppress(queue.Empty):  # then look again, for workers that have joined
            slot, item, shard, attempt = flying.pop(future := finished.get(timeout=2))
            try:
                ready.append((item, executor.result(future)))
            except BrokenExecutor:
                if attempt == _ATTEMPTS:
                    problem = f"a worker died {attempt} times on one shard"
                    raise SweepError(f"{problem}; if memory ran out, use fewer workers") from None
                warnings.warn("a worker died; restarting it", stacklevel=1)
                start(slot, item, shard, attempt + 1)


class _Dealer:
    """Hands out shards so that few workers have to compile each shape."""

    def __init__(self, work: Sequence[Dealt]) -> None:
        by_shape = collections.defaultdict(list)
        for item in work:
            by_shape[item.shape].append(item)
        self._left = {s: sum(item.shard_count for item in items) for s, items in by_shape.items()}
        self._compiled_in: dict[Hashable, set[int]] = collections.defaultdict(set)
        self._shards = {
            shape: itertools.chain(*(zip(itertools.repeat(item), item.shards()) for item in items))
            for shape, items in by_shape.items()
        }

    def deal(self, slot: int) -> tuple[Any, Any] | None:
        """The next shard for a slot: of a shape that it has, or else of one that none has."""

        def preference(shape: Hashable) -> tuple[bool, bool, int]:
            return slot in self._compiled_in[shape], not self._compiled_in[shape], self._left[shape]

        if not (shapes := [shape for shape, count in self._left.items() if count]):
            return None
        shape = max(shapes, key=preference)
        self._left[shape] -= 1
        self._compiled_in[shape].add(slot)
        return next(self._shards[shape])
