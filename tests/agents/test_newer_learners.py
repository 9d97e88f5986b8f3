"""A chance of exploring with an option, εz-greedy, covering eigenoptions and Dyna."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import plain_learners as plain
import pytest
from support import KEY, keys, random_mdp, random_options, self_loops

import jaxopts as jo
from jaxopts.agents import CoveringEigenoptions, DynaQ, EzGreedyQ, MacroQ
from jaxopts.agents.ez_greedy_q import zeta
from jaxopts.core.streams import threefry
from jaxopts.engine.agent import Learner, with_room
from jaxopts.engine.experience import setting_of
from jaxopts.sweeps.spec.names import AGENTS

learn = functools.partial(jo.learn, points=1, backend="compiled")
ROOMS = jo.domains.four_rooms(success=1, step_reward=0)
CORNER = dataclasses.replace(ROOMS.dynamics, start=np.eye(104)[ROOMS.state_at(1, 11)])


def assert_near(samples, mean, error):
    """Within four standard errors of a reference value that has an error of its own."""
    assert abs(samples.mean() - mean) < 4 * np.hypot(samples.std() / len(samples) ** 0.5, error)


def cover_times(agent, options, runs, steps):
    run = functools.partial(learn, steps=steps, record=[jo.records.Cover()])
    return jax.jit(jax.vmap(lambda key: run(key, CORNER, agent, options).records["cover_time"]))(
        keys(runs)
    )


@pytest.mark.parametrize("name", ["macro-q", "intra-option-q", "exploring-q", "small-world-q"])
def test_a_random_choice_is_an_option_with_the_given_chance_where_there_are_both_kinds(name):
    # State 0 offers two actions and three options, state 1 only actions, state 2 only options.
    tables = {"probabilities": np.ones((3, 2, 1)), "rewards": np.zeros((3, 2, 1))}
    mdp = jo.MDP(successors=np.zeros((3, 2, 1), int), **tables, discount=0.9)
    options = jo.OptionSet.from_arrays(
        initiation=[[1, 0, 1]] * 3,
        policy=np.zeros((3, 3), int),
        termination=np.ones((3, 3)),
        primitives=[[1, 1], [1, 1], [0, 0]],
    )
    options = with_room(AGENTS[name](), mdp, options)
    draws = (np.indices((100, 30)).reshape(2, -1).T + 0.5) / [100, 30]

    @jax.jit
    def slots(agent):
        agent = Learner(agent).with_setting(setting_of(mdp, options))
        memory = agent.init(setting_of(mdp, options))
        choose = jax.vmap(lambda state, draws: agent.choose(memory, state, draws, 0), (None, 0))
        return jax.vmap(choose, (0, None))(jnp.arange(3), draws)

    def shares(epsilon):
        chosen = np.asarray(slots(AGENTS[name](epsilon=epsilon, option_chance=0.3)))
        return (chosen[..., None] == np.arange(5)).mean(axis=1)

    random = np.array([[0.35, 0.35, 0.1, 0.1, 0.1], [0.5, 0.5, 0, 0, 0], [0, 0, *[1 / 3] * 3]])
    np.testing.assert_allclose(shares(1), random)
    np.testing.assert_allclose(shares(0.2), 0.2 * random + 0.8 * shares(0))
    assert shares(0)[0, 0] == (0.5 if name == "exploring-q" else 0.2)


def successor_options():
    """Each climbs Ψ(g, ·) of the random walk, for one of the four rooms' centres g."""
    onward = np.asarray(CORNER.successors)[
        (*np.indices((104, 4)), np.asarray(CORNER.probabilities).argmax(axis=2))
    ]
    psi = np.linalg.inv(np.eye(104) - 0.99 * np.eye(104)[onward].mean(axis=1))
    heights = psi[[int(ROOMS.state_at(*cell)) for cell in ((3, 3), (4, 9), (9, 3), (9, 9))]]
    q = np.zeros((4, 104, 4))
    for _ in range(100):
        q = (heights + 0.9999 * q.max(axis=2).clip(0))[:, onward] - heights[..., None]
    runs = q.max(axis=2) > 1e-9
    return jo.OptionSet.from_arrays(initiation=runs, policy=q.argmax(axis=2), termination=~runs)


def test_successor_options_at_one_chance_in_fifty_have_the_reference_cover_time():
    agent = MacroQ(epsilon=1, option_chance=1 / 50)
    assert_near(cover_times(agent, successor_options(), 256, 12_000), 1787, 15)


def test_a_run_goes_on_with_its_values_once_it_has_an_option_chance():
    mdp, options = random_mdp(0), random_options(0)
    q = setting_of(mdp, options).q + 3
    run = jo.learn(KEY, mdp, MacroQ(option_chance=0.5), options, steps=0, points=1, memory=q)
    np.testing.assert_array_equal(run.state.memory, q)


@pytest.mark.parametrize(("exponent", "longest"), [(2, 10_000), (1.01, 7), (3.5, 2**20)])
def test_a_repeats_length_has_the_zeta_distribution(exponent, longest):
    draws = np.random.default_rng(0).random((100_000, 2), np.float32)
    lengths = np.asarray(_lengths(draws, float(exponent), longest))
    chances = np.arange(1.0, longest + 1) ** -exponent
    chances = (chances / chances.sum()).cumsum()
    assert exponent != 2 or chances[0] == pytest.approx(0.607964, abs=1e-6)
    assert lengths.min() == 1 and lengths.max() <= longest
    for n in {min(n, longest - 1) for n in (1, 2, 3, 10, 100, 1000)}:
        share = chances[n - 1]
        assert abs((lengths <= n).mean() - share) <= 4 * (share * (1 - share) / 1e5) ** 0.5


_lengths = jax.jit(jax.vmap(lambda *inputs: zeta(*inputs, jnp.bool_(True)), (0, None, None)))


def test_walls_waste_repeats_as_in_the_reference():
    assert_near(cover_times(EzGreedyQ(epsilon=1), None, 256, 60_000), 6393, 79)


def test_a_repeat_ends_with_its_episode_and_where_its_action_is_unavailable():
    agent = EzGreedyQ(epsilon=1, exponent=1.01)

    def run(mdp, limit):
        return learn(KEY, mdp, agent, steps=300, episode_limit=limit, record=[plain.Steps()])

    def changes(limit):
        actions = [step.action for step in plain.steps_of(run(self_loops([0, 0]), limit))]
        return np.count_nonzero(np.diff(actions))

    assert changes(1000) < 20 and 115 < changes(1) < 185  # of 299 fair coins
    memory = agent.init(setting_of(self_loops([0, 0]), jo.OptionSet.room(1, 1, 2)))
    memory = dataclasses.replace(memory, _left=5, _action=1)
    for q, slot in (([0, -9, -np.inf], 1), ([0, -np.inf, -np.inf], 0)):
        situation = dataclasses.replace(memory, q=jnp.array([q])), 0, jnp.zeros(2), 0
        assert jax.jit(agent.choose)(*situation) == slot


def test_covering_eigenoptions_are_those_of_a_plain_implementation():
    agent = CoveringEigenoptions(epsilon=1, option_chance=0.3, count=4, interval=60, sweeps=20)
    mdp = random_mdp(3, states=12, outcomes=2, ending=0.05)
    run = learn(KEY, mdp, agent, steps=300, record=[plain.Steps()])
    memory, steps = jax.device_get(run.state.memory), plain.steps_of(run)
    psis, values = zip(*plain.covering(steps[:240], 12, 3, 60, 20), strict=True)
    np.testing.assert_allclose(memory.representation, psis[-1], rtol=1e-4, atol=1e-6)
    runs = np.max(values, axis=2) > 1e-9
    assert runs.any(axis=1).all() and {step.slot for step in steps} >= {3, 4}
    np.testing.assert_array_equal(np.asarray(run.q)[:, 3:].T == 0, runs)
    np.testing.assert_array_equal(memory.options.termination, ~runs)
    np.testing.assert_array_equal(memory.options.policy[runs], np.argmax(values, axis=2)[runs])


@pytest.mark.parametrize("options", [None, random_options(1)], ids=["actions", "options"])
def test_dyna_backs_up_as_a_plain_implementation_does_and_finds_the_optimal_values(options):
    mdp, agent = random_mdp(1), DynaQ(alpha=0.3, epsilon=0.5, backups=3)

    def run(agent, episodes):
        return learn(KEY, mdp, agent, options, steps=2**30, episodes=episodes, record=plain.Steps())

    short = run(agent, 8)
    steps = plain.steps_of(short)[: int(short.steps)]
    words = np.array([(step.first, step.second) for step in steps], np.float32).view(np.uint32)
    luck = np.stack(threefry(words.T[..., None], np.arange(3)[None], 0), axis=-1) / 2**32
    assert 20 < short.steps < 300
    expected = plain.dyna(steps, np.isfinite(short.q), 3, 0.3, luck)
    np.testing.assert_allclose(short.q, expected, atol=1e-5)

    long = run(DynaQ(alpha=0, epsilon=1, backups=3), 20_000)
    np.testing.assert_allclose(long.q, jo.solve(mdp, options).q, atol=0.06)
    if options is not None:
        model, exact = long.state.memory.option_model(), jo.option_model(mdp, options)
        np.testing.assert_array_equal(model.available, exact.available)
        np.testing.assert_allclose(model.transition, exact.transition, atol=0.03)
