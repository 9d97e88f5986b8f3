"""Stepping an MDP by hand, as a Gymnasium environment, and padded into a batch."""

import dataclasses
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from gymnasium.utils.env_checker import check_env
from support import KEY, corridor, keys, random_mdp, self_loops

import jaxopts as jo

MDP = random_mdp(0, ending=0.3)
STATE, ACTION = 2, int(np.argmax(MDP.available[2]))
DRAWS = 20_000


def steps(mdp, state, action):
    return jax.device_get(jax.vmap(jo.step, (0, None, None, None))(keys(DRAWS), mdp, state, action))


def starts(mdp):
    return np.asarray(jax.vmap(jo.reset, (0, None))(keys(DRAWS), mdp))


def assert_frequencies(draws, chances):
    shares, chances = np.bincount(draws, minlength=len(chances)) / len(draws), np.asarray(chances)
    assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / len(draws))).all()


def assert_drawn_from_the_tables(states, rewards, ends):
    outcome = (np.asarray(MDP.rewards)[STATE, ACTION] == np.array(rewards)[:, None]).argmax(axis=1)
    assert_frequencies(outcome, MDP.probabilities[STATE, ACTION])
    np.testing.assert_array_equal(states, np.asarray(MDP.successors)[STATE, ACTION, outcome])
    np.testing.assert_array_equal(ends, np.asarray(MDP.terminates)[STATE, ACTION, outcome])


def test_starts_and_steps_follow_the_tables():
    assert_frequencies(starts(MDP), MDP.start)
    assert_drawn_from_the_tables(*steps(MDP, STATE, ACTION))


def test_a_goal_beside_the_tables_pays_ends_and_is_no_start():
    goal = int(MDP.successors[STATE, ACTION, 0])
    task = jo.Domain(dynamics=MDP, goal_reward=7.0).task(goal)
    assert task._goal.number and goal != STATE
    states, rewards, ends = steps(task, STATE, ACTION)
    assert ((rewards == 7) == (states == goal)).all() and ends[states == goal].all()
    _, rewards, ends = steps(task, goal, int(np.argmax(MDP.available[goal])))
    assert not rewards.any() and ends.all()
    rest = np.where(np.arange(6) == goal, 0, MDP.start)
    assert_frequencies(starts(task), rest / rest.sum())


def test_a_step_computes_nothing_as_large_as_the_world():
    world = jo.domains.open_grid(30, 30)
    task = jax.eval_shape(world.task, 0)

    def sizes(jaxpr):
        for equation in jaxpr.eqns:
            yield from (variable.aval.size for variable in equation.outvars)
            for inner in filter(lambda p: hasattr(p, "eqns"), equation.params.values()):
                yield from sizes(inner)

    assert max(sizes(jax.make_jaxpr(jo.step)(KEY, task, 0, 0))) <= 4


def test_reward_noise_is_gaussian():
    mdp = self_loops([3.0], reward_noise=0.5)
    env = mdp.to_gymnasium()
    env.reset(seed=0)
    for rewards in steps(mdp, 0, 0)[1], [env.step(0)[1] for _ in range(4000)]:
        quantiles = np.quantile(rewards, [0.1587, 0.5, 0.8413])
        np.testing.assert_allclose(quantiles, [2.5, 3, 3.5], atol=0.04)


def test_a_traced_bad_step_stays_pays_nan_and_terminates():
    states, actions = np.array([[0, 5, 6, -1, 0, 0], [0, 0, 0, 0, 1, -1]])
    after, rewards, ends = jax.vmap(jo.step, (None, None, 0, 0))(KEY, corridor(), states, actions)
    assert after.tolist() == [1, *states[1:]]
    assert np.isnan(rewards).tolist() == ends.tolist() == [False] + [True] * 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jo.step(KEY, corridor(), 6, 0), "state must be a whole number from 0 to 5, not 6"),
        (lambda: jo.step(KEY, corridor(), 0, -1), "action must be a whole number from 0 to 0"),
        (lambda: jo.step(KEY, corridor(), 0.5, 0), "state must be a whole number"),
        (lambda: jo.step(KEY, corridor(), [0, 1], 0), "use jax.vmap"),
        (lambda: jo.step(KEY, corridor(), 5, 0), "action 0 is unavailable in state 5; it has none"),
        (lambda: jo.step(0, corridor(), 0, 0), "JAX random key"),
        (lambda: jo.reset(KEY, jo.Domain(dynamics=MDP)), r"such as world.task\(\)"),
        (lambda: jo.reset(KEY, jo.MDP.stack([MDP])), "not a batch"),
        (lambda: jo.MDP.stack([]), "one or more"),
        (lambda: jo.MDP.stack([MDP, None]), r"mdps\[1\] must be an MDP"),
        (lambda: MDP.to_gymnasium(episode_limit=0), "episode_limit must be"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mdp", [MDP, corridor(), self_loops([1, 2], reward_noise=1.0)])
def test_the_environment_passes_gymnasiums_check(mdp):
    check_env(mdp.to_gymnasium(episode_limit=5), skip_render_check=True)


def test_the_environment_follows_the_tables():
    env, results = MDP.to_gymnasium(), []
    env.reset(seed=0)
    assert_frequencies([env.reset()[0] for _ in range(4000)], MDP.start)
    for _ in range(4000):
        env.s = STATE
        results.append(env.step(ACTION))
    states, rewards, ends, cut_off, infos = zip(*results, strict=True)
    assert_drawn_from_the_tables(states, rewards, ends)
    masks = [info["action_mask"] for info in infos]
    assert not any(cut_off) and (masks == np.asarray(MDP.available)[[*states]]).all()


def test_the_environments_table_is_gymnasiums_own_and_is_read_back():
    lake = gymnasium.make("FrozenLake-v1").unwrapped
    table = jo.MDP.from_gymnasium(lake, 0.9).to_gymnasium().P
    for state, action in np.ndindex(16, 4):
        np.testing.assert_allclose(table[state][action], lake.P[state][action], rtol=1e-6)
    again = jo.MDP.from_gymnasium(MDP.to_gymnasium(), MDP.discount)
    np.testing.assert_allclose(again.start, MDP.start, rtol=1e-6)
    for name in ("successors", "probabilities", "rewards", "terminates", "available"):
        tables = (np.asarray(getattr(mdp, name))[MDP.available] for mdp in (again, MDP))
        np.testing.assert_allclose(*tables, rtol=1e-6)


def test_an_unavailable_action_wastes_a_step_and_the_limit_truncates():
    env = self_loops([-1, -4, -9], available=[[True, True, False]]).to_gymnasium(episode_limit=2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    for _ in range(2):
        env.reset()
        assert [env.step(a)[:4] for a in (2, 0)] == [(0, -4, False, False), (0, -1, False, True)]
    with pytest.raises(ValueError, match="action must be a whole number from 0 to 2"):
        env.step(3)


def test_without_gymnasium_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "jaxopts.core.gym_env", raising=False)
    with pytest.raises(ValueError, match=r"jaxopts\[gym\]"):
        MDP.to_gymnasium()


def test_stacked_mdps_keep_their_values():
    mdps = [MDP, random_mdp(1, 9, 2, 5, discount=0.7), random_mdp(2, 3, 4, 1)]
    batch = jo.MDP.stack(mdps)
    assert batch.successors.shape == (3, 9, 4, 5)
    for mdp, values in zip(mdps, np.asarray(jax.vmap(jo.solve)(batch).values), strict=True):
        exact = plain.optimal_q(plain.as_lists(mdp), 0).max(axis=1)
        np.testing.assert_allclose(values, np.pad(exact, (0, 9 - len(exact))), atol=1e-4)


def test_a_stacked_mdp_gives_the_same_run():
    def learn(mdp):
        return jo.learn(KEY, mdp, jo.agents.MacroQ(), steps=500)

    task = jo.Domain(dynamics=MDP, goal_reward=7.0).task(1)
    batch = jo.MDP.stack([task, random_mdp(1, 9, 5, 4)])
    alone, stacked = learn(task), jax.vmap(learn)(batch)
    np.testing.assert_array_equal(stacked.q[0, :6, :3], alone.q)
    assert stacked.total_reward[0] == alone.total_reward


def test_no_added_state_is_a_start_even_if_the_goal_was_the_only_one():
    world = jo.Domain(dynamics=dataclasses.replace(random_mdp(0, states=3), start=[1, 0, 0]))
    batch = jo.MDP.stack([jax.jit(world.task)(0), dataclasses.replace(MDP, reward_noise=0.5)])
    assert batch.start[0].tolist() == [0, 0.5, 0.5, 0, 0, 0]
    assert batch.reward_noise.tolist() == [0, 0.5]


def test_epsilon_greedy_shares_ties_and_skips_unavailable_slots():
    row, draws = jnp.array([1.0, -np.inf, 3, 3]), np.random.default_rng(0).random((DRAWS, 2))
    slots = jax.jit(jax.vmap(lambda draws: jo.agents.epsilon_greedy(row, 0.3, draws)))(draws)
    assert_frequencies(slots, [0.1, 0, 0.45, 0.45])
    assert jo.agents.state_value(row) == 3 and jo.agents.state_value(jnp.full(4, -np.inf)) == 0
