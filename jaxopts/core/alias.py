"""Walker's alias method: a draw from any finite distribution with one table look-up.

The tables are built in integers. Float sums round differently in batches of different sizes,
which would make a run depend on its batch.
"""

import jax
import jax.numpy as jnp

_BITS = 30


def alias_table(probabilities: jax.Array) -> jax.Array:
    """The table for one distribution over N outcomes, padded to a power of two of buckets.

    A bucket's entry packs the share that its own outcome keeps, and the outcome with the rest.
    """
    shift = (len(probabilities) - 1).bit_length()
    capacity = 1 << (_BITS - shift)
    weights = jnp.pad(_integer_weights(probabilities), (0, (1 << shift) - len(probabilities)))
    # Lay the light buckets' deficits and the heavy ones' excesses along two lines. A deficit is
    # met by the excess beside its beginning, and a heavy bucket that so gives too much is topped
    # up by the next (Hübschle-Schneider and Sanders 2019). This needs no sequential loop.
    deficit = jnp.maximum(capacity - weights, 0)
    deficits, excesses = _running_sum(deficit), _running_sum(jnp.maximum(weights - capacity, 0))
    heavy = weights > capacity
    overdraft = deficits.at[_count_below(deficits, excesses)].get(mode="clip") - excesses
    kept = jnp.where(heavy, capacity - overdraft, weights)
    alias = _count_below(excesses, jnp.where(heavy, excesses, deficits - deficit) + 1)
    return (kept << shift) | jnp.minimum(alias, len(probabilities) - 1)


def alias_draw(tables: jax.Array, place: tuple[jax.Array, ...], bits: jax.Array) -> jax.Array:
    """Draws an outcome from the table at a place in `tables` […, buckets], with 32 random bits."""
    buckets = tables.shape[-1]
    shift = (buckets - 1).bit_length()
    draw = (bits >> (32 - _BITS)).astype(jnp.int32)
    bucket, coin = draw & (buckets - 1), draw >> shift
    entry = tables[*place, bucket]
    return jnp.where(coin < entry >> shift, bucket, entry & (buckets - 1))


def _integer_weights(probabilities: jax.Array) -> jax.Array:
    """Weights that sum to exactly 2³⁰, and are zero where the probability is."""
    rough = jnp.round(probabilities * 2.0**_BITS)
    total = jnp.maximum(rough.astype(jnp.int32).sum(dtype=jnp.int32), 1)
    # Scale to just under the whole, whichever way floats round, and share out the remainder.
    weights = (rough * ((2.0**_BITS - 256) / total.astype(rough.dtype))).astype(jnp.int32)
    rank = _running_sum((rough > 0).astype(jnp.int32))
    each, extra = jnp.divmod(2**_BITS - weights.sum(dtype=jnp.int32), jnp.maximum(rank[-1], 1))
    return jnp.where(rough > 0, weights + each + (rank <= extra).astype(jnp.int32), 0)


def _running_sum(values: jax.Array) -> jax.Array:
    return jnp.cumsum(values, dtype=jnp.int32)


def _count_below(ordered: jax.Array, values: jax.Array) -> jax.Array:
    method = "compare_all" if len(ordered) <= 8 else "scan"
    return jnp.searchsorted(ordered, values, method=method).astype(jnp.int32)
