"""`learn` on the compiled loop: against XLA, under JAX's transformations, and where it can't be."""

import dataclasses
import functools
import inspect
import re
import types
import warnings

import chex
import emulator
import jax
import jax.numpy as jnp
import numpy as np
import optax
import own_methods
import pytest
from programs import assert_same
from support import KEY, keys, random_mdp, random_options, self_loops, slow, workers_in_process

import jaxopts as jo
from jaxopts import agents
from jaxopts.compiler import cpu, primitive
from jaxopts.core import pytrees

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the target is a CPU")

WORLD = jo.domains.rooms(2, 2)
AVX2 = cpu.Processor("x86_64-unknown-linux-gnu", "haswell", "+avx2")
AVX512 = cpu.Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f")
ARM = cpu.Processor("aarch64-unknown-linux-gnu", "neoverse-n1")

# A product with a power of two is exact, so it doesn't matter which are fused with their sums.
RATES = {"alpha": 0.5, "epsilon": 0.25}
EXACT_AGENTS = {
    "macro-q": agents.MacroQ(**RATES),
    "schedule": agents.MacroQ(alpha=optax.piecewise_constant_schedule(0.5, {99: 0.5})),
    "intra-option-q": agents.IntraOptionQ(**RATES),
    "interrupting-q": agents.InterruptingQ(**RATES),
    "exploring-q": agents.ExploringQ(**RATES),
    "option-critic": agents.OptionCritic(**RATES, policy_optimiser=0, termination_optimiser=0),
    "r-max": agents.RMax(c=2),
    "e3": agents.E3(c=2),
    "own": own_methods.Traces(),
}


def curve(key, agent=EXACT_AGENTS["macro-q"], backend="compiled", steps=300):
    return jo.learn(key, WORLD.sample_task(key), agent, steps=steps, backend=backend).curve


@functools.cache
def small_worlds():
    return jax.device_get(
        jax.jit(jax.vmap(lambda key: jo.discovery.small_world(key, WORLD)))(keys(130))
    )


def batch_of(name, runs, backend):
    """Only the first agent finds its options in the batch, since that takes long to compile."""

    def run(key, options):
        if name == "macro-q":
            options = jo.discovery.small_world(key, WORLD)
        mdp, agent = WORLD.sample_task(key, 0.5), EXACT_AGENTS[name]
        run = jo.learn(key, mdp, agent, options, steps=900, episode_limit=50, backend=backend)
        return (run.curve, run.episodes, run.decisions), run.q

    options = None if name in ("macro-q", "option-critic") else small_worlds()
    return jax.device_get(jax.jit(jax.vmap(run))(*first(runs, (keys(130), options))))


@functools.cache
def on_the_cpu(name):
    return batch_of(name, 130, "compiled")


def first(runs, batch):
    return jax.tree.map(lambda leaf: leaf[:runs], batch)


@pytest.mark.usefixtures("optimising")
@pytest.mark.parametrize("name", EXACT_AGENTS)
def test_an_agent_takes_the_same_steps_on_both_back_ends(name):
    (scores, q), (xlas, xlas_q) = on_the_cpu(name), batch_of(name, 130, "xla")
    same = np.all([(a == b).reshape(130, -1).all(1) for a, b in zip(scores, xlas, strict=True)], 0)
    # E³ divides by any count, so where XLA fuses no product a near tie may fall the other way.
    assert same.sum() >= (127 if name == "e3" else 130)
    np.testing.assert_allclose(q[same], xlas_q[same], rtol=1e-5, atol=1e-5)
    assert len(np.unique(scores[0][:, -1])) > 10  # the runs differ


@pytest.mark.usefixtures("optimising")
@pytest.mark.parametrize(
    "name", ["macro-q", slow("intra-option-q"), "interrupting-q", slow("r-max")]
)
def test_a_wide_menu_gives_the_same_steps_on_both_back_ends(name):
    mdp, options = random_mdp(0, discount=0.5), random_options(0, count=50)
    mdp = dataclasses.replace(mdp, rewards=mdp.rewards.round())
    options = jo.OptionSet.from_arrays(
        initiation=options.initiation,
        policy=options.policy,
        termination=np.where(options.termination < 0.5, 0.5, 1),  # products with these are exact
        width=50,
    )

    def batch(backend):
        def run(key):
            return jo.learn(key, mdp, EXACT_AGENTS[name], options, steps=1500, backend=backend)

        runs = jax.jit(jax.vmap(run))(keys(11))
        return runs.curve, runs.decisions

    chex.assert_trees_all_equal(batch("compiled"), batch("xla"))


@pytest.mark.parametrize(("name", "runs"), [*zip(EXACT_AGENTS, [67, 130, 1] * 3, strict=True)])
def test_a_gpus_grid_of_threads_gives_the_bits_of_the_cpu(name, runs):
    with emulator.as_gpu():
        found = batch_of(name, runs, "compiled")
    chex.assert_trees_all_equal(found, first(runs, on_the_cpu(name)))


def test_option_critic_learns_the_same_policies_on_both_back_ends():
    agent = agents.OptionCritic(policy_optimiser=optax.adam(0.1, eps=1e-3))

    def memory(backend):
        return jo.learn(KEY, WORLD.task(), agent, steps=200, backend=backend).state.memory

    chex.assert_trees_all_close(memory("compiled"), memory("xla"), rtol=1e-3, atol=1e-4)


@pytest.fixture
def kernels(monkeypatch):
    """The kernels that are compiled in a test."""
    seen, register = [], cpu.register
    monkeypatch.setattr(cpu, "register", lambda kernel: seen.append(kernel) or register(kernel))
    return seen


def test_other_numbers_and_another_batch_need_no_new_machine_code(kernels, monkeypatch):
    monkeypatch.setattr(cpu, "lanes_for", lambda runs: 4)

    def texts(runs, steps, goal, number):
        def run(key):
            agent = agents.MacroQ(alpha=number, epsilon=number)
            return jo.learn(key, WORLD.task(goal, number), agent, steps=steps, points=7).curve

        jax.jit(jax.vmap(run)).lower(keys(runs))
        return {kernel.text for kernel in kernels}

    assert texts(5, 70, 1, 0.5) == texts(9, 7000, 2, 0.25) != set()


def noisy(key):
    """A run in which every rounding counts: normal noise, a softmax, and a sum over a table."""
    mdp = dataclasses.replace(random_mdp(0, states=12), reward_noise=0.3)
    learners = agents.OptionCritic(count=2), own_methods.Traces(alpha=0.3, decay=0.7)
    return [jo.learn(key, mdp, agent, steps=200, backend="compiled") for agent in learners]


@pytest.mark.usefixtures("optimising")
def test_bits_do_not_depend_on_the_lanes_the_threads_or_the_processor(monkeypatch, kernels):
    host, results = cpu.host(), []
    runnable = [p for p, f in ((AVX2, "+avx2"), (AVX512, "+avx512vl")) if f in host.features]
    cases = [(host, 1, 1), (host, 4, 5), *((p, p.lanes, 2) for p in runnable)]
    for processor, lanes, threads in cases:
        monkeypatch.setattr(cpu, "host", lambda chosen=processor: chosen)
        monkeypatch.setattr(cpu, "lanes_for", lambda runs, chosen=lanes: chosen)
        monkeypatch.setattr(cpu, "cores", lambda chosen=threads: chosen)
        results.append(jax.jit(lambda keys: jax.vmap(noisy)(keys))(keys(37)))
        assert kernels[-1].lanes == lanes
    chex.assert_trees_all_equal(*results)


@pytest.mark.parametrize(("processor", "needs"), [(AVX2, "+avx2"), (AVX512, "+avx512vl")])
def test_a_short_table_that_all_runs_share_is_read_by_permuting(
    processor, needs, monkeypatch, kernels
):
    if needs not in cpu.host().features:
        pytest.skip("this processor lacks the instruction")
    monkeypatch.setattr(cpu, "host", lambda: processor)
    monkeypatch.setattr(cpu, "lanes_for", lambda runs: processor.lanes)
    rng, places = np.random.default_rng(0), np.arange(-40, 41, dtype=np.int32)
    tables = [rng.random(size, np.float32) for size in (5, 8, 9, 16, 17, 25, 32)]
    tables += [rng.integers(2**31, size=31, dtype=np.int32), rng.random(7) < 0.5]

    def read(tables, place):
        return [table[place] for table in tables]

    assert_same(read, tables, places, in_axes=(None, 0))
    assert "@llvm.x86." in kernels[-1].text


@pytest.mark.parametrize(
    ("processor", "register"), [(AVX2, r"%ymm\d"), (AVX512, r"%zmm\d"), (ARM, r"v\d+\.4s")]
)
def test_the_loop_becomes_vector_code_on_each_processor(processor, register, monkeypatch):
    kernels = []
    monkeypatch.setattr(cpu, "host", lambda: processor)
    monkeypatch.setattr(cpu, "register", lambda kernel: kernels.append(kernel) or "unloaded")
    monkeypatch.setattr(cpu, "lanes_for", lambda runs: processor.lanes)
    jax.jit(lambda keys: jax.vmap(curve)(keys)).lower(keys(64))
    assembly = processor.assembly(cpu.module_text(kernels[-1]))
    assert re.search(rf"(vfmadd|fmla).*{register}", assembly)


def test_reward_noise_does_not_depend_on_a_sweeps_seeds(optimised, tmp_path):
    one, many = (optimised(noisy_sweep, seeds, tmp_path / str(seeds)) for seeds in (1, 16))
    assert (one[0] == many[0]).all() and many[:, -1].std() > 0


def noisy_sweep(seeds, folder):
    spec = {"steps": 3000, "tasks": 1, "seeds": seeds, "domain": "lifelong-rooms"}
    with workers_in_process():
        return jo.sweeps.run(spec, folder).curve.values[0, 0]


def test_an_exported_function_needs_no_kernel():
    def total(seed):
        return curve(jax.random.key(seed), backend="auto")

    exported = jax.export.export(jax.jit(total))(np.int32(0))
    assert "@jaxopts_" not in exported.mlir_module()
    np.testing.assert_array_equal(exported.call(np.int32(3)), total(3))


def test_derivatives_have_their_closed_form():
    """After n steps that pay r at γ = 0, Q = r (1 − (1 − α)ⁿ)."""

    def value(alpha, reward):
        mdp = dataclasses.replace(self_loops([0], 0), rewards=reward * np.ones((1, 1, 1)))
        return jo.learn(KEY, mdp, agents.MacroQ(alpha=alpha), steps=4, points=2).q[0, 0]

    slopes = pytest.approx([3 * 4 * 0.75**3, 1 - 0.75**4])
    assert list(jax.grad(value, (0, 1))(0.25, 3.0)) == slopes
    assert list(jax.jit(jax.jacfwd(value, (0, 1)))(0.25, 3.0)) == slopes


def test_each_of_several_equal_rewards_has_its_own_derivative():
    mdp = random_mdp(0)

    def total(rewards):
        changed = dataclasses.replace(mdp, rewards=rewards)
        return jo.learn(KEY, changed, agents.MacroQ(epsilon=1), random_options(0), steps=500)

    slopes = jax.jit(jax.grad(lambda rewards: total(rewards).total_reward))
    visits = slopes(jnp.ones_like(mdp.rewards))
    assert visits.sum() == 500 and (visits.sum((1, 2)) > 0).all()


DIGAMMA_LINE = inspect.getsourcelines(own_methods.Uncompilable.choose)[1] + 1
REASON = rf"the operation digamma at .*own_methods\.py:{DIGAMMA_LINE}"


def test_what_cannot_be_compiled_runs_in_xla_with_one_warning():
    with pytest.warns(primitive.FallbackWarning, match=REASON) as caught:
        found = jax.vmap(curve, (0, None, None))(keys(3), own_methods.Uncompilable(), "auto")
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        wanted = jax.vmap(curve, (0, None, None))(keys(3), own_methods.Uncompilable(), "xla")
    np.testing.assert_array_equal(found, wanted)


def test_an_agent_that_prints_runs_in_xla():
    seen = []

    def update(self, q, experience):
        jax.debug.callback(seen.append, experience.step)
        return q

    with pytest.warns(primitive.FallbackWarning, match=r"debug_callback at .*test_backends\.py"):
        curve(KEY, own_methods.broken(update=update), "auto", steps=5).block_until_ready()
    jax.effects_barrier()
    assert sorted(seen) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: curve(KEY, own_methods.Uncompilable()), REASON),
        (lambda: jax.grad(lambda a: curve(KEY, agents.MacroQ(alpha=a))[0])(0.5), "a derivative"),
        (lambda: jax.jit(curve).trace(KEY).lower(lowering_platforms=("tpu",)), "other than a CPU"),
        (lambda: curve(KEY, backend="compile"), 'did you mean "compiled"'),
    ],
)
def test_compiled_raises_where_auto_would_fall_back(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.usefixtures("in_process")
def test_a_spec_chooses_the_back_end(tmp_path):
    spec = {"steps": 20, "domain": {"name": "open-grid", "rows": 2, "cols": 3}}
    spec["agent"] = {"name": "own_methods:Uncompilable"}
    with pytest.raises(ValueError, match=REASON):
        jo.sweeps.run(spec | {"backend": "compiled"}, tmp_path)
    with pytest.warns(primitive.FallbackWarning, match=REASON) as caught:
        jo.sweeps.run(spec, tmp_path, workers=1)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="backend auto and xla"):
        results = jo.sweeps.run(spec | {"backend": "XLA", "seeds": 2}, tmp_path, workers=1)
    assert results.done.all()


def test_tables_that_a_function_closes_over_are_not_folded():
    """Whatever XLA works out from a constant at compile time becomes another constant."""
    world = jo.domains.open_grid(31, 37)
    mdp = world.task(5)

    def total(key):
        return jo.learn(key, mdp, agents.MacroQ(), steps=10).total_reward

    text = jax.jit(jax.vmap(total)).lower(keys(2)).compile().as_text()
    constants = re.findall(r"\[1147[,\]]\S* constant\(", text)
    assert "[1147," in text and len(constants) <= sum(
        leaf.ndim > 0 for leaf in jax.tree.leaves(mdp)
    )


def test_agents_of_classes_that_look_alike_each_run_their_own_code():
    """JAX's cache takes such classes for one another only where their hashes collide."""

    def agent(number):
        methods = {"init": lambda self, setting: setting.q + number}
        methods |= {"choose": lambda *_: 0, "update": lambda self, q, _: q}
        kind = dataclasses.make_dataclass("Agent", ["alpha"], namespace=methods)
        return jax.tree_util.register_dataclass(kind)(0.1)

    first_value = pytrees.jit_by_class()(lambda agent, q: agent.init(types.SimpleNamespace(q=q)))
    assert [int(first_value(agent(n), 0)) for n in range(60)] == list(range(60))
