"""Recorders, budgets of episodes, transfer and rollouts."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_methods import Bumps
from support import KEY, corridor, keys, random_mdp, random_options, self_loops, walk_to_the_end

import jaxopts as jo
from jaxopts.compiler.primitive import default_backend
from jaxopts.core.options.policies import offered_slots
from jaxopts.engine.state import greedy_chances
from jaxopts.records import Choices, Cover, Episodes, Greedy, Regret, Rollouts, Visits
from jaxopts.records import greedy as greedy_module

MDP, OPTIONS, STEPS = random_mdp(3), random_options(3), 600
AGENT = jo.agents.MacroQ(alpha=0.3, epsilon=0.3)
WALKER = jo.agents.MacroQ(alpha=0.0, epsilon=1.0)
COUNTERS = Episodes(STEPS), Visits(), Choices(), Cover(), Bumps()


class Diary(NamedTuple):
    """Every step, from which plain Python can work out what the other recorders should say."""

    def init(self, key, mdp, options):
        return jnp.zeros((STEPS, 8))

    def update(self, table, e):
        row = e.last.state, e.last.action, e.last.reward, e.next_state, e.episode_ended
        return table.at[e.step].set(jnp.array([*row, e.state, e.slot, e.finished], float))

    def result(self, table, state):
        return {"diary": table}


def learn(agent=AGENT, **arguments):
    return jo.learn(KEY, MDP, agent, OPTIONS, steps=STEPS, points=3, episode_limit=7, **arguments)


@pytest.fixture(scope="module")
def run():
    record = *COUNTERS, Diary(), Greedy(), Regret(), Rollouts(steps=60, count=2000)
    return jax.device_get(learn(record=record, backend="compiled"))


def test_the_counts_are_those_of_the_runs_own_steps(run):
    lengths, returns, seen, cover = [0], [0.0], set(), None
    visits, choices, steps, deciding = np.zeros(6), np.zeros((6, 6)), np.zeros((6, 6)), True
    for clock, (s, _, r, t, ended, origin, slot, finished) in enumerate(run.records["diary"]):
        pair = int(origin), int(slot)
        visits[int(s)], steps[pair] = visits[int(s)] + 1, steps[pair] + 1
        choices[pair], deciding = choices[pair] + deciding, finished
        lengths[-1], returns[-1] = lengths[-1] + 1, returns[-1] + r
        lengths, returns = lengths + [0] * int(ended), returns + [0.0] * int(ended)
        for when, state in ((clock, s), (clock + 1, t)):
            seen.add(state)
            cover = when if cover is None and len(seen) == 6 else cover
    missing, diary = [np.nan] * (STEPS - run.episodes), run.records["diary"]
    expected = {
        "episode_length": lengths[:-1] + missing,
        "episode_return": returns[:-1] + missing,
        "visits": visits,
        "visited_states": np.count_nonzero(visits),
        "choices": choices,
        "choice_steps": steps,
        "option_share": steps[:, 3:].sum() / STEPS,
        "cover_time": cover,
        "bumps": (diary[:, 0] == diary[:, 3]).sum(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(run.records[name], values, 1e-5, 1e-5, err_msg=name)
    assert choices.sum() == run.decisions < STEPS and max(lengths) == 7
    assert sum(returns) == pytest.approx(run.total_reward, rel=1e-5)


def test_regret_adds_up_what_each_action_gave_away(run):
    q, (state, action) = plain.optimal_q(plain.as_lists(MDP), 0), run.records["diary"].T[:2]
    gaps = (q.max(axis=1, keepdims=True) - q)[state.astype(int), action.astype(int)]
    np.testing.assert_allclose(run.records["regret"], gaps.cumsum()[199::200], 1e-4)


def test_only_the_first_episodes_are_kept_and_a_stranded_run_has_no_regret():
    def records(primitives):
        nothing = dict.fromkeys(("initiation", "policy", "termination"), np.zeros((0, 1), int))
        problem = (
            self_loops([0, 1]),
            WALKER,
            jo.OptionSet.from_arrays(**nothing, primitives=primitives),
        )
        record = Episodes(2), Regret()
        return jo.learn(KEY, *problem, steps=7, points=1, episode_limit=2, record=record).records

    poor, stranded = records([True, False]), records([False, False])
    assert poor["episode_length"].tolist() == [2, 2] and poor["regret"][0] == pytest.approx(7, 1e-4)
    assert stranded["regret"].tolist() == [0]


def test_the_greedy_value_solves_the_plain_model_and_rollouts_estimate_it(run, monkeypatch):
    reward, transition, _ = plain.option_model(plain.as_lists(MDP, OPTIONS), 3)
    best = run.q == run.q.max(axis=1, keepdims=True)
    chances = best / best.sum(axis=1, keepdims=True)
    system = np.eye(6) - np.einsum("sm,smt->st", chances, transition)
    value = np.asarray(MDP.start) @ np.linalg.solve(system, (chances * reward).sum(axis=1))
    assert run.records["greedy_value"][-1] == pytest.approx(value, rel=1e-4)
    assert run.records["rollout_return"][-1] == pytest.approx(value, abs=0.15)
    monkeypatch.setattr(greedy_module, "_MAX_DENSE_STATES", 0)
    by_sweeps = Greedy().at_point(Greedy().init(KEY, MDP, OPTIONS), run.state)
    assert by_sweeps["greedy_value"] == pytest.approx(value, rel=1e-4)


@functools.partial(jax.jit, static_argnames="backend")
def greedy_value(mdp, options, q, backend):
    state = dataclasses.replace(jo.learn(KEY, mdp, WALKER, options, steps=0).state, memory=q)
    with default_backend(backend):
        return Greedy().at_point(Greedy().init(KEY, mdp, options), state)["greedy_value"]


@given(st.integers(0, 10_000), st.sampled_from([0.9, 1]), st.sampled_from([0, 0.02, 0.2]))
def test_elimination_agrees_with_dense_systems_even_where_costs_never_end(seed, discount, ending):
    rng, mdp = np.random.default_rng(seed), random_mdp(seed, 40, 3, 2, discount, ending)
    nearby = (np.arange(40)[:, None, None] + rng.integers(-2, 3, (40, 3, 2))).clip(0, 39)
    costs = -abs(mdp.rewards) * (rng.random((40, 1, 1)) < rng.choice([0.1, 1]))
    mdp = dataclasses.replace(mdp, successors=nearby, rewards=costs, start=np.eye(40)[seed % 40])
    options = random_options(seed, 40) + jo.OptionSet.room(12, 40, 3)
    options = dataclasses.replace(options, _room=0)  # only for more slots than one pass takes
    offered = np.asarray(offered_slots(mdp, options))
    q = np.where(offered, rng.integers(3, size=offered.shape), -np.inf).astype(np.float32)
    quick, dense = (greedy_value(mdp, options, q, backend) for backend in ("compiled", "xla"))
    assert quick == pytest.approx(float(dense), rel=1e-2 if discount == 1 else 1e-5, abs=1e-5)


def test_the_greedy_value_has_the_derivatives_of_a_geometric_series():
    def value(reward, discount):
        mdp = dataclasses.replace(self_loops([1]), rewards=reward, discount=discount)
        run = jo.learn(KEY, mdp, WALKER, steps=1, points=1, record=Greedy())
        return run.records["greedy_value"][0]

    by_reward, by_discount = jax.jit(jax.grad(value, (0, 1)))(jnp.full((1, 1, 1), -3.0), 0.5)
    assert (by_reward.item(), by_discount.item()) == pytest.approx((2, -12))


def test_a_recorder_changes_nothing_on_either_back_end(run):
    bare, in_xla = learn(), learn(record=COUNTERS, backend="xla")
    assert not bare.records and (bare.q == run.q).all() and (bare.curve == run.curve).all()
    for name, values in in_xla.records.items():
        np.testing.assert_allclose(values, run.records[name], 1e-5, 1e-5, err_msg=name)


def test_a_run_that_pauses_for_a_recorder_still_has_a_gradient():
    def learnt(alpha):
        agent = jo.agents.MacroQ(alpha=alpha)
        return jo.learn(KEY, self_loops([3], 0), agent, steps=2, points=2, record=Regret()).q.sum()

    assert float(jax.grad(learnt)(0.25)) == pytest.approx(3 * (2 - 2 * 0.25))  # of 3 (2α − α²)


def test_a_greedy_policy_that_never_ends_is_worth_minus_infinity_without_discounting():
    mdp = self_loops([-1, -2], discount=1.0, terminates=[[[False], [True]]])

    def records(q):
        record = Greedy(), Rollouts(steps=10)
        return jo.learn(KEY, mdp, WALKER, steps=1, points=1, memory=q, record=record).records

    found = jax.vmap(records)(jnp.array([[[1.0, 0]], [[0, 1]], [[0, 0]]]))
    assert found["greedy_value"].ravel().tolist() == [-np.inf, -2, -3]
    scores = [found[f"rollout_{name}"][:2, 0].tolist() for name in ("length", "return", "reward")]
    np.testing.assert_array_equal(scores, [[np.nan, 1], [-10, -2], [-10, -20]])


def test_the_greedy_policy_of_exploring_q_takes_no_option():
    options = jo.OptionSet.from_arrays(initiation=[[True]], policy=[[0]], termination=[[1]])
    agent = jo.agents.ExploringQ(alpha=1, epsilon=1)
    state = jo.learn(KEY, self_loops([-1, -1], 0), agent, options, steps=50, points=1).state
    assert greedy_chances(state).tolist() == [[0.5, 0.5, 0]]


def test_a_random_walk_covers_four_rooms_in_2618_steps_and_visits_all_cells_alike():
    world = jo.domains.four_rooms(success=1.0)
    mdp = dataclasses.replace(world.dynamics, start=np.eye(104)[world.state_at(1, 11)])
    record = Cover(), Visits()
    walk = jax.vmap(lambda key: jo.learn(key, mdp, WALKER, steps=30_000, record=record).records)
    records = jax.jit(walk)(keys(2000))
    assert records["cover_time"].mean() == pytest.approx(2618, abs=3 * 26 * 2**0.5)
    # A move into a wall stays put, so the walk's matrix is symmetric.
    np.testing.assert_allclose(records["visits"].mean(axis=0) / 30_000, 1 / 104, rtol=0.04)


def test_cover_time_leaves_out_what_lies_behind_the_end_of_an_episode():
    mdp = corridor()
    mdp = dataclasses.replace(mdp, terminates=np.asarray(mdp.successors) == 3)
    cover = jax.vmap(lambda n: jo.learn(KEY, mdp, WALKER, steps=9, episode_limit=n, record=Cover()))
    np.testing.assert_array_equal(cover(jnp.array([9, 2])).records["cover_time"], [3, np.nan])


def test_cover_time_leaves_out_a_state_that_only_an_impossible_outcome_leads_to():
    arrays = {"successors": [[[1, 2]], [[0, 2]], [[2, 2]]], "probabilities": [[[1, 0]]] * 3}
    mdp = jo.MDP(**arrays, rewards=np.zeros((3, 1, 2)), start=[1, 0, 0], discount=0.9)
    assert jo.learn(KEY, mdp, WALKER, steps=9, record=Cover()).records["cover_time"] == 1


@pytest.mark.parametrize("agent", [AGENT, jo.agents.RMax(c=3)], ids=["macro-q", "r-max"])
def test_a_budget_of_episodes_stops_each_run_of_a_batch_where_they_end(agent):
    budgets = jnp.array([1, 20, 10**6])
    runs = jax.vmap(lambda n: learn(agent, episodes=n, record=COUNTERS[:2]))(budgets)
    lengths, returns = (runs.records[name][2] for name in ("episode_length", "episode_return"))
    assert runs.episodes[:2].tolist() == [1, 20]
    assert runs.steps.tolist() == [lengths[0], lengths[:20].sum(), STEPS]
    assert (runs.records["visits"].sum(axis=1) == runs.steps).all()
    assert runs.curve[1].tolist() == pytest.approx([float(returns[:20].sum())] * 3, abs=1e-4)


def test_a_new_run_starts_from_the_memory_with_a_new_clock_and_episode():
    mdp, agent = corridor(), jo.agents.MacroQ(alpha=1.0)
    first = jo.learn(KEY, mdp, agent, steps=7)
    second = jo.learn(KEY, mdp, agent, steps=7, memory=first.state.memory)
    assert first.q[:5, 0].tolist() == [0, 0, 0, 0, 1] and second.state.step == 7
    assert second.q[:5, 0].tolist() == pytest.approx([0, 0, 0, 0.9, 1])
    assert second.state.position == 2


def test_a_rollout_follows_its_options_and_starts_again():
    policy, options = np.array([1, 0, 0, 0, 0, 0]), walk_to_the_end()
    path = jo.rollout(KEY, corridor(), policy, options, steps=8, episode_limit=4, start=3)
    assert path.state.tolist() == [3, 4, 0, 1, 2, 3, 0, 1]
    assert path.next_state.tolist() == [4, 5, 1, 2, 3, 4, 1, 2]
    assert path.slot.tolist() == [0, 0, 1, 1, 1, 1, 1, 1] and not path.action.any()
    flags = path.reward, path.terminated, path.truncated, path.decided
    assert [np.flatnonzero(each).tolist() for each in flags] == [[1], [1], [5], [0, 1, 2, 6]]


def test_a_rollout_draws_its_choices_by_their_chances():
    path = jo.rollout(KEY, self_loops([0, 0, 0]), [[0.2, 0, 0.8]], steps=20_000)
    np.testing.assert_allclose(np.bincount(path.action) / 20_000, [0.2, 0, 0.8], rtol=0.05)


class Drifting(Bumps):
    def update(self, count, experience):
        return count + experience.last.reward


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"record": [Visits]}, r"an instance, such as Visits\(\)"),
        ({"record": ["visits"]}, "'visits' is no recorder"),
        ({"record": [Visits(), Visits()]}, 'two records are both called "visit'),
        ({"record": [Drifting()]}, "Drifting.update must return something like init's int32"),
        ({"episodes": 0}, "episodes must be a whole number"),
        ({"memory": jnp.zeros((6, 2))}, r"memory holds the tables \['float32\[6, 2\]'\]"),
        ({"memory": jnp.zeros((6, 6))}, "the slot is on offer in only one"),
        ({"memory": "q"}, r"memory must be an earlier run's \.state\.memory"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        learn(**arguments)
