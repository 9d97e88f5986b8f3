"""Counter-based random numbers: a draw depends on its key and its counter, and nothing else."""

import reprlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.compiler.threefry import threefry_rounds

CHOICE, WORLD, NOISE, FIRST_STATE, RECORDERS, NEXT_GOAL, LEVELS = range(7)
"""A draw's counters are the run's step count, and one of these or LEVELS + an option's depth."""


def key_words(key: jax.Array) -> jax.Array:
    """The two 32-bit words of one typed or raw JAX key."""
    if not isinstance(key, jax.Array | np.ndarray):
        given = reprlib.repr(key)  # it may be a whole MDP, if the arguments are swapped
        raise ValueError(f"key must be a JAX random key, such as jax.random.key(0), not {given}")
    words = jax.random.key_data(key)
    if words.shape != (2,):
        raise ValueError("key must be one Threefry key; use jax.vmap for a batch of keys")
    return words


@jax.jit  # so that its 120 operations are traced and batched once
def threefry(words: jax.Array, first: ArrayLike, second: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """64 random bits for each pair of counters.

    They are those of JAX's own generator. Written as plain arithmetic they fuse into one
    vectorised loop, where `jax.random` runs a loop of small kernels on the CPU.
    """
    counters = (jnp.asarray(counter).astype(jnp.uint32) for counter in (first, second))
    return threefry_rounds(words[0], words[1], *counters)


def hashed(*arrays: ArrayLike) -> jax.Array:
    """A 32-bit hash of the elements at each place of some arrays, which count as float32 or int."""
    word = jnp.uint32(0x9E3779B9)
    for array in jnp.broadcast_arrays(*arrays):
        is_whole = jnp.issubdtype(array.dtype, jnp.integer)
        word += array.astype(jnp.uint32) if is_whole else array.astype(jnp.float32).view(jnp.uint32)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's last step
            word = (word ^ (word >> shift)) * jnp.uint32(factor)
        word ^= word >> 16
    return word


def uniform(bits: jax.Array) -> jax.Array:
    """A float32 in [0, 1) from the top 24 of 32 random bits."""
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def open_uniform(bits: jax.Array) -> jax.Array:
    """A float32 in (0, 1), symmetric about ½, for transforms that are infinite at the ends."""
    return uniform(bits | 256)


def below(bits: jax.Array, count: jax.Array) -> jax.Array:
    """An int32 in [0, count) from 32 random bits: the high word of their product with the count.

    It is put together from halves, since `jax.lax.mulhi` fails in a program for several devices.
    """
    (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (bits, count.astype(jnp.uint32)))
    middle = a * d + (b * d >> 16)
    return (a * c + (middle >> 16) + ((middle & 0xFFFF) + b * c >> 16)).astype(jnp.int32)


def weighted(weights: jax.Array, draw: jax.Array) -> jax.Array:
    """An index with a chance in proportion to its weight, from a uniform draw on [0, 1)."""
    bounds = jnp.cumsum(weights)
    return (bounds[:-1] <= draw.astype(bounds.dtype) * bounds[-1]).sum(dtype=jnp.int32)


def more_draws(draws: jax.Array) -> jax.Array:
    """[2] uniform draws that are as good as independent of two others, which serve as their key."""
    return uniform(jnp.stack(threefry(draws.astype(jnp.float32).view(jnp.uint32), 0, 0)))
