"""Menus [S, W], which list the options that can start in each state."""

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
    starts = jnp.pad(initiation.T, ((0, 0), (0, max(0, width - len(initiation)))))
    order = jnp.argsort(~starts, axis=1, stable=True)[:, :width]
    return jnp.where(jnp.take_along_axis(starts, order, axis=1), order, EMPTY).astype(jnp.int32)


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
