"""Menus [S, W], which list the options that can start in each state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.checks import check_count, refuse_where
from jaxopts.core.options.tables import EMPTY
from jaxopts.core.pytrees import as_array, is_traced


def build_menu(
    initiation: jax.Array | np.ndarray, width: int | None = None, most: int = 2**31
) -> jax.Array:
    """Lists, for each state, the options whose row of `initiation` [O, S] holds it.

    `most` is what is known of the options in one state, where `initiation` is traced.
    """
    if not is_traced(initiation):
        options, states = np.nonzero(np.asarray(initiation))
        return listed_menu(options, states, initiation.shape[1], width)
    width = min(len(initiation), most) if width is None else width
    check_count("width", width, 0)
    options, states = jnp.indices(initiation.shape, jnp.int32)
    # An option that doesn't start, or doesn't fit, goes to one more column, which is cut off.
    columns = jnp.where(initiation, jnp.cumsum(initiation, axis=0, dtype=jnp.int32) - 1, width)
    menu = jnp.full((initiation.shape[1], width + 1), EMPTY, jnp.int32)
    return menu.at[states, columns].set(options, mode="clip")[:, :width]


@functools.partial(jax.jit, static_argnames="count")
def initiation_of(menu: jax.Array, count: int) -> jax.Array:
    """[O, S] whether each of `count` options is on each state's menu. It takes batches too."""
    if menu.ndim > 2:
        return jax.vmap(lambda one: initiation_of(one, count))(menu)
    states = jnp.arange(len(menu), dtype=jnp.int32)[:, None]
    # EMPTY marks the last row, which is cut off.
    return jnp.zeros((count + 1, len(menu)), bool).at[menu, states].set(True)[:count]


def listed_menu(
    options: np.ndarray, starts: np.ndarray, states: int, width: int | None = None
) -> jax.Array:
    """The menu of some concrete pairs of an option and a start, in the order of the options."""
    counts, order = np.bincount(starts, minlength=states), np.argsort(starts, stable=True)
    width = int(counts.max()) if width is None else width
    check_count("width", width, 0)
    refuse_where(counts > width, counts, ["state"], f"{{}} options start, but width is {width}")
    menu = np.full((states, width), EMPTY, np.int32)
    menu[np.arange(width) < counts[:, None]] = options[order]
    return as_array(menu)
