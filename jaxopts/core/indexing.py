"""Indexing for planning, whose inner loops are little else."""

import jax


def take(table: jax.Array, indices: jax.Array) -> jax.Array:
    """`table[indices]`, for indices that are known to be in bounds and not negative."""
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
