"""Deals shards to any workers, and gathers their results."""

import collections
import contextlib
import itertools
import queue
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol, TypeVar

from jaxopts.sweeps.errors import SweepError
from jaxopts.sweeps.running.executors import Executor

_ATTEMPTS = 3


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
            if dealt := dealer.deal(slot % executor.workforce.workers):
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

    def deal(self, worker: int) -> tuple[Any, Any] | None:
        """The next shard for a worker: of a shape that it has, or else of one that none has."""

        def preference(shape: Hashable) -> tuple[bool, bool, int]:
            workers = self._compiled_in[shape]
            return worker in workers, not workers, self._left[shape]

        if not (shapes := [shape for shape, count in self._left.items() if count]):
            return None
        shape = max(shapes, key=preference)
        self._left[shape] -= 1
        self._compiled_in[shape].add(worker)
        return next(self._shards[shape])
