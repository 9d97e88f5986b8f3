"""Several devices: each takes its share of a batch, and the results are those of one device."""

import dataclasses
import re
import warnings

import chex
import emulator
import jax
import jax.numpy as jnp
import loky
import numpy as np
import pytest
from jax.sharding import AxisType
from support import KEY, keys, self_loops, slow

import jaxopts as jo
from jaxopts.compiler import gpu, primitive

BY_RUN = jax.P("runs")
POINTS = 7


@pytest.fixture(scope="module")
def on_four_devices():
    """Calls a function in a process that has four CPU devices, and in which a warning fails."""
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    variables["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"
    strict = {"initializer": warnings.simplefilter, "initargs": ("error", UserWarning)}
    with loky.ProcessPoolExecutor(1, env=variables, **strict) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def mesh_of(kind=AxisType.Auto, **sizes):
    return jax.make_mesh((*sizes.values(),), (*sizes,), (kind,) * len(sizes))


def curve(key, alpha=0.5, options=False):
    world = jo.domains.rooms(2, 2)
    problem = world.sample_task(key), jo.agents.MacroQ(alpha=alpha)
    drawn = jo.discovery.small_world(key, world) if options else None
    return jo.learn(key, *problem, drawn, steps=700, points=POINTS, backend="compiled").curve


def check_shares(function, mesh, share, runs, *others):
    """With sharded keys the kernel's curves have the shape `share`, and those of one device."""
    expected = jax.jit(function)(keys(runs), *others)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(keys(runs), BY_RUN)
        program = jax.jit(function).lower(sharded, *others).compile()
        np.testing.assert_array_equal(program(sharded, *others), expected)
    kernels = re.findall(rf"= \(f32\[([\d,]+),{POINTS}\].*jaxopts_", text := program.as_text())
    assert kernels == [share]
    return text


def automatic_sharding():
    text = check_shares(jax.vmap(curve), mesh_of(runs=4), "11", 44)
    assert not re.search(r"\[44\b", text.partition("\n")[2]), "a device holds the whole batch"


def sharding_that_only_jit_knows():
    batch = jax.jit(jax.vmap(curve), in_shardings=jax.NamedSharding(mesh_of(runs=4), BY_RUN))
    assert re.search(rf"f32\[11,{POINTS}\].*jaxopts_", batch.lower(keys(44)).compile().as_text())
    np.testing.assert_array_equal(batch(keys(44)), jax.jit(jax.vmap(curve))(keys(44)))


def a_batch_that_the_devices_do_not_divide():
    check_shares(lambda keys: jax.vmap(curve)(keys[:41]), mesh_of(runs=4), "11", 44)


def nested_batches_on_an_explicit_mesh():
    grid = jax.vmap(jax.vmap(lambda *each: curve(*each, options=True), (0, None)), (None, 0))
    mesh, alphas = mesh_of(AxisType.Explicit, rates=2, runs=2), np.float32([0.5, 0.25])
    check_shares(grid, mesh, "1,3", 6, alphas)


def a_rollout_on_an_explicit_mesh():
    @jax.vmap
    def states(key):
        world = jo.domains.rooms(2, 2)
        options, policy = jo.discovery.small_world(key, world), np.zeros(world.num_states, int)
        return jo.rollout(key, world.sample_task(key), policy, options, steps=9).state

    with jax.set_mesh(mesh_of(AxisType.Explicit, runs=4)):
        found = jax.jit(states)(jax.device_put(keys(8), BY_RUN))
    assert found.sharding.spec == jax.P("runs", None)
    np.testing.assert_array_equal(found, jax.jit(states)(keys(8)))


def the_axes_that_shard_map_leaves_free():
    mesh = mesh_of(runs=2, free=2)
    specs = {"in_specs": BY_RUN, "out_specs": BY_RUN, "axis_names": {"runs"}}
    sharded = jax.device_put(keys(44), jax.NamedSharding(mesh, BY_RUN))
    batch = jax.jit(jax.shard_map(jax.vmap(curve), mesh=mesh, **specs))
    assert re.search(rf"f32\[11,{POINTS}\].*jaxopts_", batch.lower(sharded).compile().as_text())
    np.testing.assert_array_equal(batch(sharded), jax.jit(jax.vmap(curve))(keys(44)))


def the_grid_of_a_gpu():
    runs = 4 * (2 * gpu.BLOCK + 1)
    sharded = jax.device_put(keys(runs), jax.NamedSharding(mesh_of(runs=4), BY_RUN))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(primitive, "gpu_doubt", lambda: "")
        lowered = jax.jit(jax.vmap(curve)).trace(sharded).lower(lowering_platforms=("cuda",))
    assert re.findall(r"grid_x = (\d+)", lowered.as_text())[-1] == "3"


def the_kernel_of_a_gpu():
    expected = jax.jit(jax.vmap(curve))(keys(44))
    jax.clear_caches()
    with emulator.as_gpu():
        sharded = jax.device_put(keys(44), jax.NamedSharding(mesh_of(runs=4), BY_RUN))
        np.testing.assert_array_equal(jax.jit(jax.vmap(curve))(sharded), expected)
    jax.clear_caches()


def by_shards(function, *specs):
    return jax.jit(jax.shard_map(function, mesh=mesh_of(runs=4), in_specs=specs, out_specs=BY_RUN))


def a_task_from_outside():
    task = jo.domains.rooms(2, 2).task(3)
    options = jo.discovery.small_world(KEY, task)

    @jax.vmap
    def batch(key):
        return jo.learn(key, task, jo.agents.MacroQ(), options, steps=700, points=POINTS).curve

    np.testing.assert_array_equal(by_shards(batch, BY_RUN)(keys(44)), batch(keys(44)))
    check_shares(batch, mesh := mesh_of(AxisType.Explicit, runs=4), "11", 44)
    expected = batch(keys(44))
    with jax.set_mesh(mesh):
        np.testing.assert_array_equal(batch(jax.device_put(keys(44), BY_RUN)), expected)


def runs_inside_shard_map():
    task = jo.domains.rooms(2, 2).task(3)

    @jax.vmap
    def batch(key):
        return curve(key), jo.rollout(key, task, np.zeros(task.num_states, int), steps=9).state

    chex.assert_trees_all_equal(by_shards(batch, BY_RUN)(keys(44)), jax.jit(batch)(keys(44)))


def shard_map_without_jit():
    batch = jax.shard_map(jax.vmap(curve), mesh=mesh_of(runs=4), in_specs=BY_RUN, out_specs=BY_RUN)
    np.testing.assert_array_equal(batch(keys(44)), jax.jit(jax.vmap(curve))(keys(44)))


def options_and_planning_inside_shard_map():
    maze = jo.domains.lifelong_rooms()

    @jax.vmap
    def batch(key):
        planner = jo.learn(key, maze.sample_task(key), jo.agents.RMax(c=2), steps=300)
        return curve(key, options=True), planner.curve

    chex.assert_trees_all_equal(by_shards(batch, BY_RUN)(keys(8)), jax.jit(batch)(keys(8)))


def check_derivatives(value, closed_form):
    """Of a reward that each run has to itself, and of a rate that all devices share."""
    rewards, rate = np.arange(1, 9, dtype=np.float32), 0.25

    def total(values):
        return jax.value_and_grad(lambda *x: (values(*x) ** 2).sum(), (0, 1))(rewards, rate)

    found = total(by_shards(jax.vmap(value, (0, None)), BY_RUN, jax.P()))
    chex.assert_trees_all_close(found, total(closed_form), rtol=1e-5)


def loop(reward, discount=0.0):
    rewards = jnp.full((1, 1, 1), reward)
    return dataclasses.replace(self_loops([0], 0), rewards=rewards, discount=jnp.float32(discount))


def derivatives_of_a_plan_inside_shard_map():
    check_derivatives(lambda *x: jo.solve(loop(*x)).values[0], lambda r, gamma: r / (1 - gamma))


def derivatives_of_a_run_inside_shard_map():
    def value(reward, alpha):
        return jo.learn(KEY, loop(reward), jo.agents.MacroQ(alpha=alpha), steps=4, points=2).q[0, 0]

    check_derivatives(value, lambda r, alpha: r * (1 - (1 - alpha) ** 4))


@pytest.mark.parametrize(
    "check",
    [
        automatic_sharding,
        sharding_that_only_jit_knows,
        a_batch_that_the_devices_do_not_divide,
        nested_batches_on_an_explicit_mesh,
        slow(a_rollout_on_an_explicit_mesh),
        slow(the_axes_that_shard_map_leaves_free),
        the_grid_of_a_gpu,
        runs_inside_shard_map,
        a_task_from_outside,
        slow(shard_map_without_jit),
        slow(options_and_planning_inside_shard_map),
        derivatives_of_a_plan_inside_shard_map,
        derivatives_of_a_run_inside_shard_map,
        slow(the_kernel_of_a_gpu),
    ],
)
def test_several_devices(check, on_four_devices):
    on_four_devices(check)
