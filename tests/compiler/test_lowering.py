"""All that can be traced, lowered for a GPU without having one: in XLA, and as a kernel."""

import functools
import re

import emulator
import jax
import pytest
from kernels import EXACT, RANDOM, WORLD
from support import keys
from test_gpu_kernel import loop_of

import jaxopts as jo
from jaxopts.sweeps.spec.names import AGENTS

without_a_gpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a real GPU")


@functools.cache
def batched(name):
    """One function for both lowerings, so that it is traced once."""
    return jax.jit(jax.vmap((EXACT | RANDOM)[name]))


@functools.cache
def in_xla(name):
    """An exported function has its loops in XLA, as it would on a GPU that failed its trial."""
    return jax.export.export(batched(name), platforms=["cuda"])(keys(2)).mlir_module()


def with_kernels(name):
    return batched(name).trace(keys(2)).lower(lowering_platforms=("cuda",)).as_text()


@without_a_gpu
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_is_one_launch_that_assembles_and_rounds_as_a_cpu_does(name):
    text = with_kernels(name)
    assert "stablehlo.while" not in text
    ptx = loop_of(text)[1]
    emulator.assemble(ptx, "sm_80")
    # ptxas may fuse a product with a sum unless both name their rounding.
    arithmetic = set(re.findall(r"\s(?:add|sub|mul|fma|div|rcp|sqrt)(\S*)\.f32", ptx))
    assert arithmetic == {".rn.ftz"} and "approx" not in ptx


@without_a_gpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["explore", "sample_complexity", "learnt_small_world"])
def test_all_that_learns_gets_a_kernel(name):
    assert "fma.rn" in with_kernels(name)


@pytest.mark.parametrize("name", EXACT | RANDOM)
def test_a_kernel_lowers_for_cuda_with_no_callback_and_in_full_precision(name):
    text = in_xla(name)
    assert "callback" not in text
    contractions = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in contractions)
    assert contractions or name not in ("solve, dense", "backup", "grad", "greedy value")


def test_a_traced_world_is_searched_on_the_host_but_not_in_the_learners_loop():
    def total(key, world):
        options = jo.discovery.small_world(key, world)
        return jo.learn(key, world.task(), jo.agents.MacroQ(), options, steps=9).total_reward

    equations = jax.make_jaxpr(jax.vmap(total, (0, None)))(keys(2), WORLD).eqns
    assert any(equation.primitive.name == "pure_callback" for equation in equations)
    loops = [text for text in map(str, equations) if "while[" in text]
    assert loops and not any("callback" in text for text in loops)


@pytest.mark.parametrize("name", ["macro-q", "option-critic", "r-max"])
def test_xla_on_a_gpu_writes_to_a_table_in_its_own_shape(name):
    """Around a reshape, XLA's GPU backend copies the whole table twice in each step."""
    cuda, states = in_xla(name), WORLD.num_states
    # The operand of a scatter: the runs, and then S states by 5 slots or 4 learnt options.
    assert re.search(rf"}}\) : \(tensor<2x{states}x[45]x", cuda)
    assert not re.search(rf"}}\) : \(tensor<2x({5 * states}|{4 * states})x", cuda)
