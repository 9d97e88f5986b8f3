"""Trials of the GPU's kernels, before a process or a sweep relies on them."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.compiler.threefry import threefry_rounds

_RUNS, _STATES, _SLOTS = 150, 23, 5
_REPEATED_RUNS, _MAX_XLA_STEPS = 16, 10**5

Results = dict[str, np.ndarray]


@functools.cache
def doubt(compiled: Callable[..., Any]) -> str:
    """What went wrong when `compiled(function, *arguments)` was tried on a GPU, if anything."""
    # A new thread is outside whatever `jit`, mesh or other context of JAX's the caller is in.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_try, compiled).result()


def gpu() -> Any:
    """This process's first GPU. Without one, code for GPUs can be looked at but not run."""
    try:
        return jax.local_devices(backend="cuda")[0]
    except RuntimeError:
        return None


def tried(compute: Callable[..., Results], backend: Any, steps: int) -> tuple[Results, Any]:
    """The results of `compute(backend)` for a batch, and the back end that later ones can trust.

    `compute(backend, runs)` repeats some of the batch's runs on the default device.
    """
    try:
        if _is_repeatable(results := compute(backend), compute, steps):
            return results, backend
        problem = "gave other results than the CPU and XLA"
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        problem = _failure(error)
    if backend == "compiled":
        raise ValueError(f'the GPU\'s kernel {problem}; use backend = "auto"')
    warnings.warn(f"the GPU's kernel {problem}, so these runs use XLA, which is slow", stacklevel=1)
    return compute("xla"), "xla"


def _is_repeatable(results: Results, compute: Callable[..., Results], steps: int) -> bool:
    """Whether runs from all over a batch give the same when they are computed in another way.

    Any other rounding can break a tie, and so send a run elsewhere. The CPU's kernel rounds as the
    GPU's does, and XLA on the GPU starts from the same tables, so either may vouch for a run. XLA
    would take minutes for long runs.
    """
    count = len(next(iter(results.values())))
    runs = np.linspace(0, count - 1, _REPEATED_RUNS).round().astype(int)
    judges: list[tuple[str, Any]] = []
    with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
        judges.append(("auto", jax.local_devices(backend="cpu")[0]))
    if steps <= _MAX_XLA_STEPS or not judges:
        judges.append(("xla", None))
    agreed = np.zeros(len(runs), bool)
    for backend, device in judges:
        with jax.default_device(device):
            again = compute(backend, runs)
        close = [np.isclose(results[k][runs], again[k], 1e-5, 0, equal_nan=True) for k in again]
        agreed |= np.hstack([each.reshape(len(runs), -1) for each in close]).all(axis=1)
        if agreed.all():
            return True
    return False


def _failure(error: Exception) -> str:
    return f"failed ({str(error).partition(chr(10))[0][:200]})"


def _try(compiled: Callable[..., Any]) -> str:
    if (device := gpu()) is None:
        return ""
    rng = np.random.default_rng(0)
    successors = rng.integers(_STATES, size=(_STATES, _SLOTS), dtype=np.int8)
    words = rng.integers(2**32, size=(_RUNS, 2), dtype=np.uint32)
    tables = rng.integers(9, size=(_RUNS, _STATES, _SLOTS)).astype(np.float32)
    try:
        arguments = jax.device_put((successors, words, tables), device)
        ours, theirs = (
            jax.device_get(jax.jit(jax.vmap(walk, (None, 0, 0)))(*arguments))
            for walk in (functools.partial(compiled, _walk), _walk)
        )
    except Exception as error:
        return _failure(error)
    return "" if all(map(np.array_equal, ours, theirs)) else "gave other results than XLA"


def _walk(successors: jax.Array, words: jax.Array, table: jax.Array) -> tuple[jax.Array, ...]:
    """A small learner. It multiplies only by powers of two, so every back end rounds it alike."""

    def step(carry: tuple[jax.Array, jax.Array], count: jax.Array) -> tuple[Any, jax.Array]:
        table, state = carry
        coin, draw = threefry_rounds(words[0], words[1], count, np.uint32(0))
        slot = jnp.where(coin & 1, table[state].argmax(), (draw % _SLOTS).astype(jnp.int32))
        arrival = successors[state, slot].astype(jnp.int32)
        target = 0.5 * table[arrival].max() - 1
        return (table.at[state, slot].add(0.25 * (target - table[state, slot])), arrival), target

    counts = jnp.arange(100, dtype=jnp.uint32)
    (table, state), targets = jax.lax.scan(step, (table, jnp.int32(0)), counts)
    return table, state, targets
