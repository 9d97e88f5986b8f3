"""Sorting as plain JAX. An element's place is the number of elements that go before it.

That compares all pairs, but without a branch, so on a short row it is the quickest way.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.compiler.unsupported import Unsupported

MAX_LENGTH = 1024


def sort(*arrays: jax.Array, dimension: int, num_keys: int, **_: Any) -> list[jax.Array]:
    """`lax.sort`, which is always stable here. Both zeros are equal, and any NaN comes last."""

    def alike(key: jax.Array) -> jax.Array:
        if key.dtype.kind != "f":
            return key
        return jnp.where(key == 0, 0, jnp.where(jnp.isnan(key), np.nan, key))

    return _sorted(arrays, [_ordinal(alike(key)) for key in arrays[:num_keys]], dimension)


def top_k(x: jax.Array, k: int, axis: int, **_: Any) -> list[jax.Array]:
    """`lax.top_k`. Of equal elements, the first comes first."""
    positions = jax.lax.broadcasted_iota(np.int32, x.shape, axis)
    descending = _sorted([x, positions], [~_ordinal(x)], axis)
    return [jax.lax.slice_in_dim(array, 0, k, axis=axis) for array in descending]


def _sorted(arrays: Sequence[jax.Array], keys: Sequence[jax.Array], axis: int) -> list[jax.Array]:
    """The arrays in the order of the first key, with ties left to the later keys."""
    if (length := keys[0].shape[axis]) > MAX_LENGTH:
        raise Unsupported(f"sorting more than {MAX_LENGTH:,} elements")
    if length < 2:
        return list(arrays)

    def sort_row(rows: list[jax.Array], keys: list[jax.Array]) -> list[jax.Array]:
        follows = jnp.tri(length, k=-1, dtype=bool)  # whether element i goes after element j
        for key in reversed(keys):
            follows = jnp.where(key[:, None] == key[None], follows, key[:, None] > key[None])
        places = follows.sum(axis=1, dtype=np.uint32)
        return [jnp.zeros_like(row).at[places].set(row) for row in rows]

    sort_rows = sort_row
    for _ in range(keys[0].ndim - 1):
        sort_rows = jax.vmap(sort_rows)
    rows, keys = ([jnp.moveaxis(x, axis, -1) for x in group] for group in (arrays, keys))
    return [jnp.moveaxis(x, -1, axis) for x in sort_rows(rows, keys)]


def _ordinal(x: jax.Array) -> jax.Array:
    """Integers in the total order of floats, in which −0 < 0 and NaN lies past infinity."""
    if x.dtype.kind != "f":
        return x
    bits = jax.lax.bitcast_convert_type(x, f"i{x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
