"""R-max and E³."""

import dataclasses
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from plain_r_max import PlainRMax
from support import KEY, corridor, keys, random_mdp, random_options, self_loops, walk_to_the_end

import jaxopts as jo
from jaxopts.agents import E3, RMax
from jaxopts.core.environment import Environment
from jaxopts.core.options.building import no_options
from jaxopts.core.streams import threefry, uniform
from jaxopts.engine.experience import setting_of
from jaxopts.engine.learn import train
from jaxopts.engine.models import tally
from jaxopts.engine.models.replanning import Queue


def sequential_rewards(key, mdp, options, c, steps):
    """Each step's reward under the plain R-max, which is fed the random numbers of `learn`."""
    words, m = jax.random.key_data(key), plain.as_lists(mdp, options)
    outcome_bits, ending_bits = threefry(words, np.arange(steps), 1)
    environment, coins = Environment.of(mdp), np.asarray(uniform(ending_bits))
    outcomes = jax.device_get(
        jnp.vectorize(environment.step)(*np.indices((6, 3))[..., None], outcome_bits)
    )
    restarts = np.asarray(jax.vmap(environment.starts.draw)(ending_bits))
    slots = range(m.actions + (options.width if options else 0))
    offered = np.array([[slot in plain.choices(m, s) for slot in slots] for s in range(m.states)])
    agent = PlainRMax(offered, c, m.discount, 5.0)
    state, earned = int(environment.starts.draw(threefry(words, 0, 3)[0])), []
    while len(earned) < steps:
        origin, slot, first = state, agent.choose(state), len(earned)
        action, option = plain.choices(m, state)[slot]
        for step in range(first, steps):
            state, reward, terminated = (table[state, action, step] for table in outcomes)
            earned.append(reward)
            if terminated or option is None or coins[step] < m.termination[option][state]:
                break
            action = m.policy[option][state]
            if not m.available[state][action]:
                break
        agent.observe(origin, slot, earned[first:], state, terminated)
        state = restarts[step] if terminated else state
    return earned


@pytest.mark.parametrize("options", [None, random_options(1)], ids=["primitives", "options"])
def test_lock_step_takes_the_steps_of_a_plain_sequential_r_max(options):
    mdp, cs, steps = random_mdp(1), [2, 3, 5, 8], 600

    def curve(key, c):
        agent = RMax(c=c, max_reward=5.0, tolerance=0)
        return jo.learn(key, mdp, agent, options, steps=steps, points=steps // 10).curve

    for key, c, ours in zip(keys(4), cs, jax.vmap(curve)(keys(4), jnp.array(cs)), strict=True):
        theirs = np.cumsum(sequential_rewards(key, mdp, options, c, steps), dtype=float)
        np.testing.assert_allclose(ours, theirs[9::10], atol=1e-3)


@pytest.mark.parametrize(("rewards", "most"), [([1, 0], 20), ([-2, -3], -2)])
def test_an_unknown_pair_is_worth_the_most_that_any_can_be(rewards, most):
    """Where every step costs, that is an episode of one step."""
    run = jo.learn(KEY, self_loops(rewards, discount=0.95), RMax(c=100), steps=10)
    assert run.q[0].tolist() == pytest.approx([most, most])
    assert run.state.memory.model.counts.tolist() == [[5, 5]]


def test_an_outcome_that_cannot_happen_makes_no_one_optimistic():
    arrays = {"successors": np.zeros((1, 2, 2), int), "probabilities": [[[1, 0], [1, 0]]]}
    mdp = jo.MDP(**arrays, rewards=[[[1, 50], [70, 0]]], available=[[True, False]], discount=0.5)
    assert RMax().init(setting_of(mdp, no_options(mdp))).q.tolist() == [[2, -np.inf]]


def test_a_tie_between_known_pairs_goes_to_the_lowest_slot():
    run = jo.learn(KEY, self_loops([0, 1, 1]), RMax(c=1, refresh=True), steps=10)
    assert run.state.memory.model.counts.tolist() == [[1, 8, 1]]


def test_an_estimate_is_frozen_unless_it_is_refreshed():
    mdp = self_loops([1], discount=0.5, reward_noise=1.0)
    frozen, refreshed = (
        jo.learn(KEY, mdp, RMax(c=4, refresh=refresh, tolerance=0), steps=100, points=100)
        for refresh in (False, True)
    )
    assert frozen.q[0, 0] == pytest.approx(2 * float(frozen.curve[3]) / 4, rel=1e-4)
    assert refreshed.q[0, 0] == pytest.approx(2 * float(refreshed.curve[63]) / 64, rel=1e-4)


@pytest.mark.parametrize("agent", [RMax(c=3), E3(c=3)])
def test_the_learnt_model_of_an_option_is_discounted_by_its_length(agent):
    run = jo.learn(KEY, corridor(), agent, walk_to_the_end(), steps=100)
    model = run.state.memory.model.option_model()
    assert model.reward[0, 1] == pytest.approx(0.9**4) and model.duration[0, 1] == 5
    assert model.transition[0, 0, 1] == pytest.approx(0.9) and not model.transition[0, 1].any()
    assert run.q[0].tolist() == pytest.approx([0.9**4] * 2)


def test_memory_grows_with_the_samples_and_not_with_the_square_of_the_states():
    world = jo.domains.open_grid(100, 100)

    def memory(key):
        options = jo.discovery.subgoals(key, world, np.arange(4))
        return jo.learn(key, world.task(0), RMax(c=2), options, steps=10).state.memory

    assert (
        sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(memory, KEY))) < 5e7
    )


@pytest.mark.parametrize("agent", [RMax(c=3, refresh=True, tolerance=0), E3(c=3, tolerance=0)])
def test_a_plan_solves_the_learnt_model(agent):
    mdp, options = random_mdp(3, states=30), random_options(3, states=30)
    memory = jo.learn(KEY, mdp, agent, options, steps=5000).state.memory
    everywhere = dataclasses.replace(memory, _queue=Queue.of_all(30))
    q, model = np.asarray(agent.plan(everywhere).q), memory.model.option_model()
    backup = model.reward + model.transition @ q.max(axis=1)
    checked = np.asarray(model.available & memory.known.all(axis=1, keepdims=True))
    assert checked.sum() > 60
    np.testing.assert_allclose(q[checked], backup[checked], atol=1e-4)


@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_plans_that_sweep_only_part_of_a_maze_add_up_to_its_solution(discount):
    world = jo.domains.lifelong_rooms()
    run = jo.learn(KEY, world.task([0, 1], discount), RMax(c=2), steps=20_000)
    memory, states = run.state.memory, np.arange(104)
    model, known = jax.device_get((memory.model.option_model(), memory.known.all(axis=1)))
    policy = np.asarray(RMax().greedy_slots(memory))
    moves = known[:, None] * model.transition[states, policy].astype(float)
    rewards = np.where(known, model.reward[states, policy], 1 / (1 - discount))
    q = model.reward + model.transition @ np.linalg.solve(np.eye(104) - moves, rewards)
    assert known.sum() > 90
    np.testing.assert_allclose(run.q[known], q[known], rtol=2e-3)
    np.testing.assert_array_equal(policy[known], run.q[known].argmax(axis=1))


def test_more_end_states_than_places_leave_the_estimate_unbiased(monkeypatch):
    """An option of one step lands in any of 60 states, so its end is 29.5 on average."""
    monkeypatch.setattr(tally, "_SPARE_PLACES", 0)
    anywhere = np.broadcast_to(np.arange(60), (60, 1, 60))
    mdp = jo.MDP(
        successors=anywhere,
        probabilities=np.full((60, 1, 60), 1 / 60),
        rewards=0.0 * anywhere,
        discount=0.9,
    )
    options = jo.OptionSet.from_arrays(
        initiation=np.ones((1, 60), bool),
        policy=np.zeros((1, 60), int),
        termination=np.ones((1, 60)),
    )
    setting = dataclasses.replace(setting_of(mdp, options), outcomes=1)
    model = tally.empty_tally(np.ones((60, 2), bool), setting)
    assert model._ends.size == 60 * 2 * 32

    def transition(key):
        def add(model, sample):
            experience = types.SimpleNamespace(state=0, slot=1, reward=0, finished=jnp.bool_(True))
            vars(experience).update(terminated=jnp.bool_(False), duration=jnp.int32(1), discount=1)
            experience.next_state, experience.draws = sample
            return tally.record(model, experience)[0], None

        samples = jnp.tile(jnp.arange(60), 5), jax.random.uniform(key, (300, 2))
        return jax.lax.scan(add, model, samples)[0].option_model().transition[0, 1]

    found = jax.jit(jax.vmap(transition))(keys(400))
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)
    assert (found @ np.arange(60)).mean() == pytest.approx(29.5, abs=0.6)


def test_e3_estimates_the_mdp_and_then_exploits_it():
    mdp = random_mdp(2)
    run = jo.learn(KEY, mdp, E3(c=3000), steps=200_000)
    model, best = run.state.memory.model, jo.solve(mdp)
    assert (model.counts >= 3000).tolist() == mdp.available.tolist()
    np.testing.assert_allclose(jo.solve(model.mdp()).values, best.values, atol=0.1)
    assert (model.counts.argmax(axis=1) == best.policy).all()


def test_e3_values_a_state_only_once_it_has_tried_all_its_choices():
    mdp, after_steps = random_mdp(2), jax.jit(train)
    for steps in range(4, 16):
        memory = after_steps(KEY, mdp, E3(c=1), steps)
        unknown = ((np.asarray(memory.model.counts) == 0) & mdp.available).any(axis=1)
        values = np.where(mdp.available, memory.q, 0)
        assert not values[unknown].any() and values[~unknown].any(axis=1).all()


def test_nested_batches_agree_with_single_runs():
    mdp = dataclasses.replace(random_mdp(0), reward_noise=0.3)

    def curve(key, c):
        return jo.learn(key, mdp, RMax(c=c), steps=400, points=4).curve

    grid = jax.vmap(jax.vmap(curve, (0, None)), (None, 0))(keys(3), jnp.array([2, 9]))
    chex.assert_trees_all_equal(grid[1, 2], curve(keys(3)[2], 9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RMax(c=0), "c must be between 1"),
        (lambda: E3(c=2.5), "c must be a whole number"),
        (lambda: RMax(refresh="yes"), "refresh must be True or False"),
        (lambda: jo.learn(KEY, corridor(discount=1), RMax(), steps=1), "discount below 1"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("agent", [RMax(), E3()], ids=["r-max", "e3"])
def test_a_float32_task_stays_so_where_float64_is_enabled(agent):
    chances = np.ones((2, 1, 1), np.float32)
    mdp = jo.MDP(successors=[[[1]], [[0]]], probabilities=chances, rewards=chances, discount=0.5)
    assert jax.eval_shape(lambda: jo.learn(KEY, mdp, agent, steps=10)).q.dtype == np.float32
