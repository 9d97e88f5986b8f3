"""Options that are stochastic, that call options, and that change during a run."""

import dataclasses
import functools
import operator

import chex
import jax
import numpy as np
import plain
import plain_nested
import pytest
from support import KEY, STORED, corridor, keys, random_mdp, random_options, slow, walk_to_the_end

import jaxopts as jo
from jaxopts.agents import HierarchicalQ, IntraOptionQ, MacroQ, OptionCritic
from jaxopts.core.options.questions import defining_arrays
from jaxopts.engine.agent import Learner
from jaxopts.engine.state import greedy_chances

MDP = dataclasses.replace(random_mdp(3, ending=0.3), start=np.full(6, 1 / 6))
KINDS = {"stochastic": [True], "nested": [False, False, False], "both": [False, True, False]}
EVERYWHERE = np.ones((1, 6), bool)


@functools.cache
def problem(kind):
    """All levels' options from the highest, and their union."""
    levels = plain_nested.random_levels(1, KINDS[kind])[::-1]
    return [o for own, _ in levels for o in own], functools.reduce(
        operator.add, [s for _, s in levels]
    )


def falling(step):
    return 0.1 * (1 - step / 60_000) ** 2


@pytest.mark.parametrize("kind", [slow("stochastic"), slow("nested"), "both"])
def test_models_values_and_the_audit_agree_with_the_system_of_call_stacks(kind):
    (options, union), m = problem(kind), plain.as_lists(MDP)
    model, durations = (
        jax.device_get(jo.option_model(MDP, union)),
        jo.analysis.audit(MDP, union).durations,
    )
    for (state, column), number in np.ndenumerate(union.menu):
        pair = state, 3 + column
        offered = number >= 0 and plain_nested.can_start(m, options[number], state)
        assert model.available[pair] == offered
        if offered:
            reward, ends, steps = plain_nested.model(m, options[number], state)
            found = model.reward[pair], *model.transition[pair], model.duration[pair]
            np.testing.assert_allclose(found, [reward, *ends, steps], 1e-4, 1e-5)
            assert durations[state, column] == pytest.approx(steps, rel=1e-5)
    q = np.where(model.available, 0, -np.inf)
    for _ in range(100):
        q = np.where(model.available, model.reward + model.transition @ q.max(axis=1), -np.inf)
    np.testing.assert_allclose(jo.solve(MDP, union).q, q, 1e-4, 1e-5)


@pytest.mark.slow
def test_nested_options_are_evaluated_and_recorded_without_their_model(monkeypatch):
    union = problem("both")[1]
    model = jax.device_get(jo.option_model(MDP, union))
    monkeypatch.setattr("jaxopts.planning.option_model.MAX_ENTRIES", 0)
    monkeypatch.setattr("jaxopts.records.greedy._MAX_NESTED_ENTRIES", 0)
    run = jo.learn(KEY, MDP, MacroQ(), union, steps=9, points=1, record=jo.records.Greedy())
    policy = np.asarray(greedy_chances(run.state))
    system = np.eye(6) - np.einsum("sm,smt->st", policy, model.transition)
    expected = np.linalg.solve(system, (policy * model.reward).sum(axis=1)).mean()
    assert policy[:, 3:].any()
    assert run.records["greedy_value"][0] == pytest.approx(expected, rel=1e-4)

    def value(scale):
        task = dataclasses.replace(MDP, rewards=scale * MDP.rewards)
        return jo.evaluate(task, policy, union).values.mean()

    found = jax.jit(jax.vmap(jax.value_and_grad(value)))(np.array([1.0, -2.0]))
    np.testing.assert_allclose(found, expected * np.array([[1, -2], [1, 1]]), 1e-4)


@pytest.mark.parametrize("nested", [False, True])
def test_values_have_the_derivatives_of_their_finite_differences(nested, x64):
    mdp, rng = random_mdp(4), np.random.default_rng(0)
    starts = np.ones((2, 6), bool)

    @jax.jit
    @jax.value_and_grad
    def value(logits):
        how = {"initiation": starts, "termination": jax.nn.sigmoid(logits[0, ..., 3])}
        options = jo.OptionSet.from_arrays(policy=jax.nn.softmax(logits[0, ..., :3]), **how)
        if nested:
            options = jo.OptionSet.from_arrays(
                policy=jax.nn.softmax(logits[1]), calls=options, **how
            )
        return jo.solve(mdp, options, tolerance=1e-14).q[:, 3:].sum()

    logits, way = rng.normal(size=(2, 2, 2, 6, 5))
    slope = (value(logits + 1e-5 * way)[0] - value(logits - 1e-5 * way)[0]) / 2e-5
    assert float((value(logits)[1] * way).sum()) == pytest.approx(float(slope), rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "agent"),
    [
        ("stochastic", MacroQ(alpha=falling, epsilon=1)),
        ("stochastic", IntraOptionQ(alpha=falling, epsilon=0.3)),
        ("nested", HierarchicalQ(alpha=falling, epsilon=1)),
        ("both", MacroQ(alpha=falling, epsilon=1)),
        ("both", IntraOptionQ(alpha=falling, epsilon=1)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_learning_finds_the_values_that_solve_does(kind, agent):
    options = problem(kind)[1]
    learn = functools.partial(jo.learn, steps=60_000, points=1, backend="compiled")
    q = jax.jit(jax.vmap(lambda key: learn(key, MDP, agent, options).q))(keys(32))
    np.testing.assert_allclose(q.mean(axis=0), jo.solve(MDP, options).q, atol=0.08)


def two_levels():
    """On the corridor, a callee that ends in states 2 and 4, and a caller that would at 1 or 4."""
    how = {"initiation": EVERYWHERE, "policy": np.zeros((1, 6), int)}
    lower = jo.OptionSet.from_arrays(**how, termination=[[0, 0, 1, 0, 1, 0]])
    how["policy"] += 1
    return jo.OptionSet.from_arrays(**how, termination=[[0, 1, 0, 0, 1, 0]], calls=lower) + lower


@pytest.mark.parametrize(
    ("agent", "actions", "callers", "callees"),
    [
        (MacroQ, [0] * 4, [-3.439, 0, 0, 0], [-1.9, 0, -1.9, 0]),
        (IntraOptionQ, [-1] * 4, [-1.9, 0, -1.9, 0], [-1] * 4),
        (HierarchicalQ, [-1] * 4, [-3.439, 0, 0, 0], [-1.9, 0, -1.9, 0]),
    ],
)
def test_a_caller_waits_for_its_callee_and_every_level_learns(agent, actions, callers, callees):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
    class Calling(agent):
        def choose(self, *_):
            return 1

    run = jo.learn(KEY, corridor(-1.0), Calling(alpha=1.0), two_levels(), steps=4, points=1)
    np.testing.assert_allclose(run.q[:4].T, [actions, callers, callees], 1e-6)
    assert run.decisions == 1


def test_a_run_with_nested_options_goes_on_exactly_and_xla_agrees():
    learn = functools.partial(jo.learn, KEY, MDP, MacroQ(epsilon=1), problem("both")[1], points=1)
    state = learn(steps=0).state
    for _ in range(30):
        state = learn(steps=1, state=state).state
    np.testing.assert_allclose(state.q, learn(steps=30, backend="xla").q, 1e-5, 1e-6)


def test_undiscounted_a_callee_that_never_ends_costs_its_caller_all():
    loop = dataclasses.replace(corridor(-1.0, discount=1.0), successors=np.zeros((6, 1, 1), int))
    how = {"initiation": EVERYWHERE, "termination": EVERYWHERE, "calls": walk_to_the_end()}
    options = jo.OptionSet.from_arrays(policy=np.full((1, 6, 2), 0.5), **how)
    model = jo.option_model(loop, options)
    assert (model.reward[0, 1], model.duration[0, 1]) == (-np.inf, np.inf)
    assert (model.reward[1, 1], model.duration[1, 1]) == (-1, 1)  # it can't be called from there
    plan = jo.solve(loop, options)
    assert plan.iterations < 100 and plan.q[0, 1] == -np.inf


def test_sets_of_every_kind_stack_and_are_stored(tmp_path):
    sets = [random_options(0) + jo.OptionSet.room(1, 6, 3), *(problem(kind)[1] for kind in KINDS)]
    values = jax.vmap(lambda options: jo.option_model(MDP, options).reward)(
        jo.OptionSet.stack(sets)
    )
    for options, stacked in zip(sets[1:], values[1:], strict=True):
        alone = jo.option_model(MDP, options).reward
        np.testing.assert_allclose(stacked[:, : alone.shape[1]], alone, 1e-4, 1e-5)
    for options in sets:
        options.save(tmp_path / "set.npz")
        chex.assert_trees_all_equal(jo.OptionSet.load(tmp_path / "set.npz"), options)
    arrays = dict(np.load(tmp_path / "set.npz"))
    np.savez(tmp_path / "set.npz", **arrays | {"calls_first": 0 * arrays["calls_first"]})
    with pytest.raises(ValueError, match="damaged"):
        jo.OptionSet.load(tmp_path / "set.npz")


def test_a_stored_set_of_version_2_opens_whole():
    stored = jo.OptionSet.load(STORED / "version-2" / "options.npz")
    chex.assert_trees_all_close(defining_arrays(stored), defining_arrays(problem("both")[1]))


@pytest.mark.parametrize(
    "agent", [MacroQ(epsilon=1), IntraOptionQ(epsilon=1), jo.agents.RMax(c=2)], ids=type
)
def test_put_renews_only_the_slots_whose_option_has_changed(agent):
    mdp, halting, quick = corridor(), walk_to_the_end(beta=0.5), walk_to_the_end(beta=0.0)
    options = halting + jo.OptionSet.room(3, 6, 1)
    go_on = jax.jit(
        lambda options, state, steps: (
            jo.learn(KEY, mdp, agent, options, steps=steps, points=1, state=state).state
        ),
        static_argnums=2,
    )
    options = options.put(0, halting + halting)
    first = jo.learn(KEY, mdp, agent, options.put(2, halting), steps=0).q
    old = jo.learn(KEY, mdp, agent, options, steps=3000, points=1).state
    new = go_on(jax.jit(jo.OptionSet.put)(options, 1, quick + quick), old, 0)
    assert old.q[0, 4] == -np.inf and (old.q[0, :4] != first[0, :4]).all()
    np.testing.assert_allclose(new.q[0, :3], old.q[0, :3], rtol=Learner(agent).plans * 99)
    np.testing.assert_array_equal(new.q[:, 3:], first[:, 3:])


def test_a_scan_can_fill_a_room_with_options_that_end_by_chance():
    new, room = walk_to_the_end(beta=0.25), jo.OptionSet.room(2, 6, 1)
    filled, _ = jax.lax.scan(lambda options, i: (options.put(i, new), None), room, np.arange(2))
    np.testing.assert_array_equal(filled.termination, np.full((2, 6), 0.25))
    np.testing.assert_array_equal(filled.menu[:2], [[0, 1], [-1, -1]])


def test_sets_and_their_models_need_no_implicit_promotion():
    def use(plain, stochastic):
        union = (plain + jo.OptionSet.room(3, 6, 3)).put(0, build()).put(1, stochastic)
        memory = jo.learn(KEY, MDP, OptionCritic(), steps=1, backend="xla").state.memory
        return jo.option_model(MDP, plain), jo.OptionSet.stack([build(), union, memory.options])

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        _, sets = jax.eval_shape(use, random_options(0), problem("stochastic")[1])
    assert sets.menu.shape == (3, 6, 6)


def test_a_room_that_is_no_static_count_is_refused():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
    class Homing(MacroQ):
        room: int = 3

    with pytest.raises(ValueError, match="must be a static whole number"):
        jo.learn(KEY, MDP, Homing(), steps=1)


def test_an_empty_set_of_callers_adds_nothing():
    nothing = {"initiation": EVERYWHERE[:0], "termination": EVERYWHERE[:0]}
    empty, other = (
        build(**nothing, policy=np.zeros((0, 6, 4)), calls=build()),
        problem("stochastic")[1],
    )
    np.testing.assert_array_equal((empty + other).policy, other.policy)


def test_option_critics_options_are_a_set_with_the_values_that_it_learnt():
    agent = OptionCritic(alpha=falling, epsilon=1, count=2, temperature=0.5)
    frozen = dataclasses.replace(agent, policy_optimiser=0.0, termination_optimiser=0.0)
    memory = jo.learn(KEY, MDP, dataclasses.replace(agent, alpha=0.5), steps=30).state.memory
    learn = functools.partial(
        jo.learn, steps=60_000, points=1, memory=memory, record=[jo.records.Greedy()]
    )
    runs = jax.vmap(lambda key: learn(key, MDP, frozen))(keys(32))
    found = memory.options
    assert found.policy.shape == (2, 6, 3) and found.policy.max() > 0.6
    how = {name: getattr(found, name) for name in ("initiation", "policy", "termination")}
    plan = jo.solve(MDP, jo.OptionSet.from_arrays(**how, primitives=False))
    np.testing.assert_allclose(
        runs.state.memory.option_values.mean(axis=0), plan.q[:, 3:], atol=0.1
    )
    assert float(runs.records["greedy_value"].max()) == pytest.approx(
        float(MDP.start @ plan.values), rel=1e-4
    )
    assert (runs.decisions < 60_000).all()


def build(**changes):
    arrays = {"initiation": EVERYWHERE, "policy": np.zeros((1, 6), int), "termination": EVERYWHERE}
    return jo.OptionSet.from_arrays(**arrays | changes)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: build(policy=np.full((1, 6, 2), 0.4)), "option 0, state 0: the policy's prob"),
        (lambda: build(policy=np.full((1, 6, 2), -1)), "action 0: policy -1 is not a probability"),
        (
            lambda: jo.solve(MDP, build(policy=np.full((1, 6, 2), 0.5))),
            "for 2 actions, but the MDP",
        ),
        (lambda: build(policy=np.ones((1, 6, 1)), calls=build()), "1 probabilities in a state"),
        (
            lambda: jo.solve(MDP, build(policy=np.full((1, 6), 4), calls=build())),
            "entry 4 is neither",
        ),
        (lambda: build(policy=np.ones((1, 3, 6))), r"\[1, 6, A\], not \[1, 3, 6\]"),
        (  # it has no probability for its callee
            lambda: build(policy=np.full((1, 6, 2), 0.5), calls=build(policy=np.ones((1, 6), int))),
            "over 1 actions and then the callees: option 0, state 0: action 1",
        ),
        (lambda: build(calls=random_options(0, states=5)), "one number of states"),
        (lambda: build().put(0, build()), "room for 0 options"),
        (lambda: jo.OptionSet.room(2, 6, 3).put(2, build()), "place must be between 0 and 1"),
        (lambda: jo.OptionSet.room(2, 6, 3).put([0, 1], build()), "place must be one number"),
        (lambda: jo.OptionSet.room(2**16, 2**30, 3), "past the limit"),
        (lambda: jo.OptionSet.room(1, 6, 3).put(0, build(calls=build())), "calls others"),
        (lambda: jo.learn(KEY, MDP, HierarchicalQ(), problem("both")[1], steps=1), "deterministic"),
    ],
)
def test_bad_sets_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()
