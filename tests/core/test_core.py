import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from support import KEY, corridor, random_mdp, random_options, walk_to_the_end

import jaxopts as jo
from jaxopts.core.streams import alias_table, below, threefry


def test_importing_starts_no_backend_and_loads_no_heavy_library():
    script = """if True:
        import sys, jax
        from jax._src import xla_bridge
        before = dict(jax.config.values)
        import jaxopts as jo
        for name in set(jo.__all__) - {"plots"}:
            getattr(jo, name)
        assert not {"llvmlite", "xarray", "matplotlib", "typer", "dask"} & set(sys.modules)
        jo.plots
        assert not xla_bridge.backends_are_initialized()
        assert all(jax.config.values[name] == value for name, value in before.items())
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["solve", "-h"], []])
def test_help_imports_no_jax(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "jaxopts", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "jaxopts" in result.stdout and "typer" in imported and "jax" not in imported


@given(st.lists(st.integers(0, 2**32 - 1), min_size=4, max_size=4))
def test_threefry_gives_the_bits_of_jax(words):
    key, counter = jnp.array(words, jnp.uint32).reshape(2, 2)
    np.testing.assert_array_equal(threefry(key, *counter), threefry_2x32(key, counter))


def test_a_number_below_a_count_is_the_high_word_of_their_product():
    bits, counts = np.random.default_rng(0).integers(0, [[2**32], [2**31]], (2, 1000))
    bits[:2], counts[:2] = 2**32 - 1, (1, 2**31 - 1)
    found = below(jnp.array(bits, jnp.uint32), jnp.array(counts, jnp.int32))
    np.testing.assert_array_equal(found, bits * counts >> 32)


@pytest.mark.parametrize("size", [1, 3, 8, 104])
@given(seed=st.integers(0, 1000), spread=st.sampled_from([0.05, 1, 1e9]))
def test_alias_tables_hold_their_distribution(size, seed, spread):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(size, spread))
    chances[1:] *= rng.random(size - 1) < rng.choice([0.5, 1])
    chances[0] += 1e-9
    chances /= chances.sum()
    table = np.asarray(jax.jit(alias_table)(chances), np.int64)
    kept, alias = np.divmod(table, len(table))
    mass = (kept + np.bincount(alias, 2**30 // len(table) - kept, len(table))) / 2**30
    np.testing.assert_allclose(mass[:size], chances, atol=5e-7)
    assert not mass[size:].any() and not mass[:size][chances == 0].any()


@pytest.mark.parametrize(
    ("field", "place", "value", "message"),
    [
        ("probabilities", (2, 0, 0), 1.075, "state 2, action 0: probabilities sum to 1.075"),
        ("probabilities", (1, 0, 0), -1, "state 1, action 0: -1 is not a probability"),
        ("probabilities", (1, 0, 0), np.nan, "state 1, action 0: nan is not a probability"),
        ("successors", (3, 0, 0), 6, "state 3, action 0: successor 6"),
        ("successors", (3, 0, 0), -1, "state 3, action 0: successor -1"),
        ("rewards", (4, 0, 0), np.inf, "state 4, action 0: reward inf"),
        ("start", 1, 0.5, "start probabilities sum to 1.5"),
        ("discount", (), 1.5, "discount must be between 0 and 1"),
    ],
)
def test_an_mdp_refuses_a_bad_value_and_names_its_place(field, place, value, message):
    values = np.array(getattr(corridor(), field))
    values[place] = value
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(corridor(), **{field: values})


def test_an_mdp_checks_shapes_even_when_traced():
    with pytest.raises(ValueError, match=r"rewards must have the shape \[S, A, K\]"):
        jax.jit(lambda r: dataclasses.replace(corridor(), rewards=r))(np.zeros((6, 1)))


def test_a_batch_of_mdps_comes_out_of_vmap():
    batch = jax.vmap(lambda g: dataclasses.replace(corridor(), discount=g))(np.array([0.5, 1]))
    assert batch.rewards.shape == (2, 6, 1, 1) and batch.num_states == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"termination": [[0, 1.5]]}, "option 0, state 1: termination 1.5"),
        ({"policy": [[-1, 0]]}, "option 0, state 0: policy -1"),
        ({"policy": [[0, 0.5]]}, "option 0, state 1: policy 0.5"),
        ({"policy": [[0, 2]], "primitives": [True, True]}, "option 0, state 1: action 2"),
        ({"initiation": [[0.5, 0]]}, "option 0, state 0: initiation 0.5"),
        ({"policy": [[0]]}, "policy must have the shape"),
        ({"width": 0}, "state 0: 1 options start, but width is 0"),
    ],
)
def test_an_option_set_refuses_bad_values(changes, message):
    arrays = {"initiation": [[1, 0]], "policy": [[0, 0]], "termination": [[0, 1]]}
    with pytest.raises(ValueError, match=message):
        jo.OptionSet.from_arrays(**arrays | changes)


def test_options_must_fit_their_mdp():
    agent = jo.agents.MacroQ()
    with pytest.raises(ValueError, match="for 5 states, but the MDP has 6"):
        jo.learn(KEY, corridor(), agent, walk_to_the_end(5), steps=1)
    ones = np.ones((1, 6), int)
    options = jo.OptionSet.from_arrays(initiation=ones, policy=ones, termination=ones)
    with pytest.raises(ValueError, match="option 0, state 0: action 1"):
        jo.learn(KEY, corridor(), agent, options, steps=1)


@given(st.integers(0, 1000))
def test_a_union_numbers_the_second_set_after_the_first(seed):
    first, second = random_options(seed), random_options(seed + 1, count=2)
    union = first + second
    for name in ("initiation", "policy", "termination"):
        both = np.concatenate([getattr(first, name), getattr(second, name)])
        np.testing.assert_array_equal(getattr(union, name), both)
    for state in range(6):
        starting = np.flatnonzero(union.initiation[:, state]).tolist()
        slots = [-1] * 3 + starting + [-1] * (5 - len(starting))
        assert union.option_at(state, jnp.arange(8)).tolist() == slots


def test_a_union_offers_the_primitives_of_either_set():
    first, second = (walk_to_the_end(primitives=mask) for mask in ([1, 0, 0], [0, 0, 1]))
    assert (first + second).primitives.tolist() == [True, False, True]


def test_stacked_sets_learn_as_they_do_alone():
    sets = [random_options(0, count=1), random_options(1, count=3)]

    def total(options):
        return jo.learn(KEY, random_mdp(0), jo.agents.MacroQ(), options, steps=300).total_reward

    together = jax.vmap(total)(jo.OptionSet.stack(sets))
    np.testing.assert_array_equal(together, [total(options) for options in sets])


def test_a_batch_of_sets_shows_its_arrays_but_refuses_to_pass_for_one():
    sets = [random_options(0), random_options(1)]
    batch = jo.OptionSet.stack(sets)
    for name in ("initiation", "policy", "termination"):
        np.testing.assert_array_equal(getattr(batch, name)[1], getattr(sets[1], name))
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        batch + batch


def test_masks_refuse_chances_and_indices():
    with pytest.raises(ValueError, match=r"state 0, action 0: terminates 0\.1 is not 0 or 1"):
        dataclasses.replace(corridor(), terminates=np.full((6, 1, 1), 0.1))
    with pytest.raises(ValueError, match="action 2: primitives 2 is not 0 or 1"):
        walk_to_the_end(primitives=[0, 1, 2])
