"""What can be known of XLA's part on a GPU without having one."""

import re

import jax
import pytest
from kernels import EXACT, RANDOM, WORLD
from support import keys

import jaxopts as jo


def lowered(kernel, *arguments):
    """An exported function has its loops in XLA, as it would on a GPU that failed its trial."""
    return jax.export.export(jax.jit(kernel), platforms=["cuda"])(*arguments).mlir_module()


@pytest.mark.parametrize("name", EXACT | RANDOM)
def test_a_kernel_lowers_for_cuda_with_no_callback_and_in_full_precision(name):
    text = lowered(jax.vmap((EXACT | RANDOM)[name]), keys(2))
    assert "callback" not in text
    contractions = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in contractions)
    assert contractions or name not in ("solve, dense", "backup", "grad", "r-max", "greedy value")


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
    cuda, states = lowered(jax.vmap(RANDOM[name]), keys(2)), WORLD.num_states
    # The operand of a scatter: the runs, and then S states by 5 slots or 4 learnt options.
    assert re.search(rf"}}\) : \(tensor<2x{states}x[45]x", cuda)
    assert not re.search(rf"}}\) : \(tensor<2x({5 * states}|{4 * states})x", cuda)
