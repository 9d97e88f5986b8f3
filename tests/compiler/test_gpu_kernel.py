"""The GPU's kernel without a GPU: its IR run on the host, its PTX assembled, and its launch."""

import functools
import re

import chex
import emulator
import jax
import jax.numpy as jnp
import numpy as np
import own_methods
import pytest
from programs import PROGRAMS, RandomProgram, assert_same
from support import KEY, keys
from test_backends import noisy

import jaxopts as jo
from jaxopts.compiler import gpu, primitive
from jaxopts.compiler.lanes import SMALL, Lanes, Target

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a real GPU")

ROOMS, MACRO_Q = jo.domains.four_rooms(), jo.agents.MacroQ()


def test_threads_give_the_bits_of_vector_lanes():
    with emulator.as_gpu():
        threads = jax.jit(lambda keys: jax.vmap(noisy)(keys))(keys(70))
    chex.assert_trees_all_equal(threads, jax.jit(lambda keys: jax.vmap(noisy)(keys))(keys(70)))


@pytest.mark.parametrize("seed", range(PROGRAMS or 3))
def test_a_random_program_on_padded_rows_gives_jaxs_answer(seed):
    rng, shape = np.random.default_rng(seed), [(7, 5), (13, 3), (4, 11), (2, 31)][seed % 4]
    shared, own = (rng.integers(-9, 9, size, np.int32) for size in (shape, (67, *shape)))

    def program(shared, own, numbers):
        def turn(_, tables):
            return RandomProgram(seed, 1)([shared, *tables], [jnp.int32(3), *numbers])[0][:2]

        return jax.lax.fori_loop(0, 2, turn, [own, own])

    def launch(text, blocks):
        emulator.assemble(gpu.ptx(text), "sm_90")
        return emulator.launch_on_host(text, blocks)

    with emulator.as_gpu(launch):
        numbers = rng.integers(-50, 50, (67, 2), np.int32)
        assert_same(program, shared, own, numbers, in_axes=(None, 0, 0))


@functools.cache
def lowered(agent, runs=1000):
    def curve(key):
        options = jo.discovery.small_world(key, ROOMS)
        return jo.learn(key, ROOMS.sample_task(key), agent, options, steps=40_000).curve

    batch = jax.ShapeDtypeStruct((runs,), KEY.dtype)
    return jax.jit(jax.vmap(curve)).trace(batch).lower(lowering_platforms=("cuda",)).as_text()


def loop_of(text):
    """The launch of the run loop, which has the most arrays, and its PTX."""
    launches = [line for line in text.splitlines() if "@__gpu$xla.gpu.ptx" in line]
    launch = max(launches, key=lambda line: line.count("tensor<"))
    code = re.search(r"kernel_data = \\22(.*)\\22}", launch)[1]
    return launch, code.replace("\\\\0A", "\n").replace("\\\\09", "\t").replace("\\\\22", '"')


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_macro_q_keeps_all_its_numbers_in_registers(architecture):
    report = emulator.assemble(loop_of(lowered(MACRO_Q))[1], architecture, optimisation=3)
    assert " 0 bytes stack frame, 0 bytes spill stores" in report


@pytest.mark.parametrize(("runs", "blocks"), [(1, 1), (64, 1), (65, 2), (10**6 + 1, 15_626)])
def test_the_grid_has_a_thread_for_each_run_and_a_parameter_for_each_array(runs, blocks):
    launch, ptx = loop_of(lowered(MACRO_Q, runs))
    assert f"grid_x = {blocks}, block_x = 64," in launch
    # Operands are read through a cache that sees no writes, so no result may be one of them.
    assert "aliases" not in launch
    assert ptx.count(".param .u64") == launch.rpartition(" : (")[2].count("tensor<")


def test_a_step_reads_shared_tables_through_their_cache_and_a_row_of_q_in_two_loads():
    ptx = loop_of(lowered(MACRO_Q))[1]
    # Two rows of five slots, each as four and one, the entry that is updated, and no other.
    assert sorted(re.findall(r"ld\.global\.(?!nc)(v4\.)?", ptx))[:5] == ["", "", "", "v4.", "v4."]
    assert ptx.count("ld.global.nc") >= 4 and ".local" not in ptx


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["int8", "float32", "float64"])])
def test_a_row_touches_as_few_sectors_as_its_bytes_can(dtype):
    for length in range(1, 33):
        code = Lanes(Target(1, sector=32))
        code.allocate(7, dtype)
        buffer = code.allocate_rows((40, length), dtype)
        pitch = buffer.padded[1] if buffer.padded else length
        first = buffer.scratch + np.arange(40) * pitch * dtype.itemsize
        last = first + length * dtype.itemsize - 1
        assert (last // 32 - first // 32 + 1 == -(-length * dtype.itemsize // 32)).all()
        row, column = divmod(buffer.size + SMALL - 1, length)  # the last spare element
        assert buffer.scratch + (row * pitch + column) * dtype.itemsize < code.scratch_bytes
        assert code.scratch_bytes % 32 == 0


def test_what_a_gpu_cannot_round_as_a_cpu_does_runs_in_xla():
    agent = own_methods.broken(update=lambda self, q, experience: q % 3.0)
    with pytest.warns(primitive.FallbackWarning, match=r"remainder of floats .*test_gpu_kernel"):
        assert "stablehlo.while" in lowered(agent)
