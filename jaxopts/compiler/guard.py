"""Trials of the GPU's kernels, before a process or a sweep relies on them."""

import functools
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.compiler.threefry import threefry_rounds

_RUNS, _STATES, _SLOTS = 150, 23, 5
_REPEATED_RUNS = 16

ON_HOST: Any = "on the host"
"""A back end that leaves XLA's work on the device, and gives each kernel's inputs to the CPU."""

Results = dict[str, np.ndarray]


@functools.cache
def doubt(compiled: Callable[..., Any]) -> str:
    """What went wrong when `compiled(function, *arguments)` was tried on a GPU, if anything.

    A lack of memory may pass, so it is raised, and the next call tries again.
    """
    # A new thread is outside whatever `jit`, mesh or other context of JAX's the caller is in.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_try, compiled).result()


def gpu() -> Any:
    """This process's first GPU. Without one, code for GPUs can be looked at but not run."""
    try:
        return jax.local_devices(backend="cuda")[0]
    except RuntimeError:
        return None


def tried(compute: Callable[..., Results], backend: Any) -> tuple[Results, Any]:
    """The results of `compute(backend)` for a batch, and the back end that later ones can trust.

    `compute(backend, runs)` repeats some of the batch's runs.
    """
    try:
        if _is_repeatable(results := jax.device_get(compute(backend)), compute):
            return results, backend
        problem = "gave other results than the CPU's"
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        problem = _failure(error)
    if backend == "compiled":
        raise ValueError(f'the GPU\'s kernel {problem}; use backend = "auto"')
    warnings.warn(f"the GPU's kernel {problem}, so these runs use XLA, which is slow", stacklevel=1)
    return jax.device_get(compute("xla")), "xla"


def on_host(function: Callable[..., list[jax.Array]], *operands: jax.Array) -> list[jax.Array]:
    """`function(*operands)`, which the CPU computes in the midst of a device's program."""
    given, wanted = [*map(jax.typeof, operands)], jax.eval_shape(function, *operands)

    def call(*arrays: jax.Array) -> list[jax.Array]:
        with jax.default_device("cpu"):
            return _as_words(function(*_typed([*map(np.asarray, arrays)], given)))

    results = jax.pure_callback(call, jax.eval_shape(_as_words, wanted), *_as_words(operands))
    return _typed(results, wanted)


def _as_words(arrays: Sequence[Any]) -> list[jax.Array]:
    """A callback takes no random keys."""
    return [jax.random.key_data(x) if _is_key(x) else x for x in arrays]


def _typed(arrays: Sequence[Any], types: Sequence[Any]) -> list[jax.Array]:
    wrap = functools.partial(jax.random.wrap_key_data, impl="threefry2x32")
    return [wrap(x) if _is_key(kind) else x for x, kind in zip(arrays, types, strict=True)]


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _is_repeatable(results: Results, compute: Callable[..., Results]) -> bool:
    """Whether the CPU's kernels give the same for runs from all over a batch.

    They must have the very same inputs, since any other rounding can break a tie, and so send a
    run elsewhere.
    """
    count = len(next(iter(results.values())))
    runs = np.linspace(0, count - 1, _REPEATED_RUNS).round().astype(int)
    again = jax.device_get(compute(ON_HOST, runs))
    return all(np.allclose(results[k][runs], again[k], atol=0, equal_nan=True) for k in again)


def _failure(error: Exception) -> str:
    if "RESOURCE_EXHAUSTED" in str(error):
        raise error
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
