"""Menus and initiation sets, each of which is computed from the other."""

import jax
import numpy as np
import pytest

import jaxopts as jo
from jaxopts.core.options.menus import build_menu, initiation_of


@pytest.mark.parametrize(("count", "width"), [(6, None), (6, 2), (6, 9), (6, 0), (0, None), (0, 2)])
def test_a_traced_menu_lists_the_first_options_that_start_in_each_state(count, width):
    initiation = np.random.default_rng(0).random((count, 11)) < 0.5
    menu = jax.jit(lambda x: build_menu(x, width))(initiation)
    width = count if width is None else width
    wanted = [[*np.flatnonzero(starts), *[-1] * width][:width] for starts in initiation.T]
    assert menu.tolist() == wanted and menu.dtype == np.int32
    kept = initiation & (initiation.cumsum(axis=0) <= width)
    np.testing.assert_array_equal(initiation_of(menu, count), kept, strict=True)


def test_reading_initiation_takes_memory_for_the_menu_and_the_result_alone():
    everywhere = np.ones((200, 300), bool)
    options = jo.OptionSet.from_arrays(
        initiation=everywhere, policy=0 * everywhere, termination=everywhere
    )
    batch = jo.OptionSet.stack([options, options])
    reading = jax.jit(lambda batch: batch.initiation).lower(batch).compile()
    assert reading.memory_analysis().temp_size_in_bytes < 8 * batch.menu.nbytes
    assert reading(batch).shape == (2, 200, 300) and reading(batch).all()
