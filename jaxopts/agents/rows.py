"""Operations on one state's row of a Q table, in which −inf marks an unavailable slot."""

import jax
import jax.numpy as jnp


def state_value(row: jax.Array) -> jax.Array:
    """max Q(s, ·), or 0 in a state with no choice."""
    best = row.max()
    return jnp.where(best == -jnp.inf, 0, best)


def epsilon_greedy(row: jax.Array, epsilon: jax.Array, draws: jax.Array) -> jax.Array:
    """A uniform draw among the available slots with probability ε, or else among the best."""
    bar = jnp.where(draws[0] < epsilon, jnp.finfo(row.dtype).min, row.max())
    ranks = jnp.cumsum(row >= bar, dtype=jnp.int32)
    pick = (draws[1] * ranks[-1].astype(draws.dtype)).astype(jnp.int32)
    return (ranks[:-1] <= pick).sum(dtype=jnp.int32)
