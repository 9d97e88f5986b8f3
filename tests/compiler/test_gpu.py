"""A GPU against the CPU of its machine. `scripts/check-gpu` runs these."""

import chex
import jax
import numpy as np
import pytest
from kernels import EXACT, RANDOM
from support import keys
from test_backends import EXACT_AGENTS, WORLD

import jaxopts as jo

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def on(platform, kernel, count):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.jit(jax.vmap(kernel))(jax.device_put(keys(256)[:count], device))
    assert jax.tree.leaves(results)[0].devices() == {device}
    return jax.device_get(results)


@pytest.mark.parametrize("name", EXACT)
def test_exact_kernels_agree_to_rounding(name):
    gpu, cpu = (on(platform, EXACT[name], 4) for platform in ("gpu", "cpu"))
    chex.assert_trees_all_close(gpu, cpu, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", RANDOM)
def test_random_kernels_agree_within_four_standard_errors(name):
    gpu, cpu = (on(platform, RANDOM[name], 256) for platform in ("gpu", "cpu"))
    assert abs(gpu.mean() - cpu.mean()) <= 4 * np.hypot(gpu.std(), cpu.std()) / 16


@pytest.mark.parametrize("name", ["macro-q", "intra-option-q", "r-max"])
def test_a_run_is_bit_identical_in_any_batch(name):
    np.testing.assert_array_equal(on("gpu", RANDOM[name], 256)[:7], on("gpu", RANDOM[name], 7))


@pytest.mark.parametrize("name", EXACT_AGENTS)
def test_the_kernel_takes_the_steps_of_a_cpu(name):
    options = None if name == "option-critic" else jo.discovery.small_world(keys(1)[0], WORLD)
    options = jax.device_get(options)

    def curve(key):
        mdp, agent = WORLD.sample_task(key, 0.5), EXACT_AGENTS[name]
        return jo.learn(key, mdp, agent, options, steps=900, backend="compiled").curve

    np.testing.assert_array_equal(on("gpu", curve, 201), on("cpu", curve, 201))
