"""Learning how long an episode has left, which stands in for distance where there is no graph."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopts.engine.agent import Experience


def learn_steps_left(steps: jax.Array, e: Experience, alpha: ArrayLike) -> jax.Array:
    """TD(0) on `steps` [S], the expected steps to the episode's end, once the choice has ended."""
    old, ahead = steps[e.state], jnp.where(e.terminated, 0, steps[e.next_state])
    new = old + alpha * (e.duration.astype(steps.dtype) + ahead - old)
    return steps.at[e.state].set(jnp.where(e.finished, new, old))
