"""A trial of the GPU's kernels against XLA, before a process relies on them."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.compiler.threefry import threefry_rounds

_RUNS, _STATES, _SLOTS = 150, 23, 5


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
        return f"failed ({str(error).partition(chr(10))[0][:200]})"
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
