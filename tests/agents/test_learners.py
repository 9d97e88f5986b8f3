"""Intra-option learning, interruption, exploring with options, and option-critic."""

import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, corridor, keys, random_mdp, random_options, walk_to_the_end

import jaxopts as jo
from jaxopts.agents import (
    CoveringEigenoptions,
    DynaQ,
    ExploringQ,
    EzGreedyQ,
    InterruptingQ,
    IntraOptionQ,
    MacroQ,
    OptionCritic,
)
from jaxopts.engine.experience import Experience, Step, setting_of


def falling(step):
    return 500 / (1000 + step)


@pytest.mark.parametrize("seed", range(3))
def test_intra_option_learning_finds_the_options_values_without_taking_one(seed):
    mdp, options = random_mdp(seed), random_options(seed)
    agent = IntraOptionQ(alpha=falling, epsilon=1, primitives_only=True)
    runs = jax.vmap(lambda key: jo.learn(key, mdp, agent, options, steps=60_000))(keys(16))
    assert (runs.decisions == 60_000).all()
    np.testing.assert_allclose(runs.q.mean(axis=0), jo.solve(mdp, options).q, atol=0.06)


def test_options_that_serve_exploration_get_no_values_but_teach_the_actions():
    options, agent = walk_to_the_end(), ExploringQ(alpha=0.5, epsilon=1)
    run = jo.learn(KEY, corridor(), agent, options, steps=2000)
    assert run.q[:5, 0].tolist() == pytest.approx([0.9**n for n in (4, 3, 2, 1, 0)])
    assert run.q[0, 1] == 0 and 1000 < run.decisions < 1400
    greedy = jo.learn(KEY, corridor(-1, 0), ExploringQ(epsilon=0), options, steps=2000)
    assert greedy.decisions == 2000


def running_values(mdp, options, values):
    """[O, S] the exact value of following each option from each state, given V where it ends."""
    states, policy, beta = np.arange(mdp.num_states), options.policy, options.termination
    possible = np.asarray(mdp.available)[states, policy]
    successors, chances, rewards, ends = (
        np.asarray(table)[states, policy]
        for table in (mdp.successors, mdp.probabilities, mdp.rewards, mdp.terminates)
    )
    beta, running = np.where(possible, beta, 1), np.zeros(policy.shape)
    for _ in range(200):
        on_arrival = (1 - beta) * running + beta * np.asarray(values)
        ahead = on_arrival[np.arange(len(policy))[:, None, None], successors]
        running = (chances * (rewards + float(mdp.discount) * ~ends * ahead)).sum(axis=-1)
    return running


def test_the_interrupted_policy_is_never_worth_less():
    gains = []
    for seed in range(8):
        mdp, drawn = random_mdp(seed), random_options(seed)
        arrays = {"initiation": np.ones((3, 6), bool), "policy": drawn.policy}
        arrays["primitives"] = np.asarray(mdp.available) & (mdp.available.cumsum(axis=1) == 1)
        options = jo.OptionSet.from_arrays(**arrays, termination=drawn.termination / 2)
        plan, agent = jo.solve(mdp, options), InterruptingQ()
        running = jnp.asarray(running_values(mdp, options, plan.values).T + 1e-5)
        values = jnp.hstack([plan.q[:, :3], running])
        memory = dataclasses.replace(agent.init(setting_of(mdp, options)), _values=values)
        cuts = jax.vmap(jax.vmap(agent.interrupts, (None, None, None, 0)), (None, None, 0, None))(
            memory, jnp.int32(0), jnp.arange(3, 6), jnp.arange(6)
        )
        shorter = jo.OptionSet.from_arrays(
            **arrays, termination=np.maximum(options.termination, cuts)
        )
        gains.append(jo.evaluate(mdp, plan.policy, shorter).values - plan.values)
    assert np.min(gains) > -1e-4 and np.max(gains) > 0.05


def test_an_interrupting_agent_leaves_an_option_that_overshoots():
    # The only way out of the start is to walk right for good, past the turn to the goal.
    world = jo.domains.open_grid(2, 4, success=1, step_reward=-1, goal_reward=10)
    mdp = dataclasses.replace(world.task(world.state_at(1, 2)), start=np.eye(8)[0])
    options = jo.OptionSet.from_arrays(
        initiation=np.eye(1, 8),
        policy=np.full((1, 8), 3),
        termination=np.eye(1, 8, 3),
        primitives=np.repeat(np.arange(8)[:, None] > 0, 4, axis=1),
    )
    for kind, length in ((IntraOptionQ, 5), (InterruptingQ, 3)):
        agent = kind(alpha=0.5, epsilon=optax.piecewise_constant_schedule(0.5, {3000: 0}))
        curve = jo.learn(KEY, mdp, agent, options, steps=6000, points=4).curve
        assert (curve[3] - curve[2]) / 1500 == pytest.approx((11 - length) / length, abs=0.01)


def test_an_option_that_is_as_good_as_any_other_choice_is_not_interrupted():
    options = jo.OptionSet.from_arrays(
        initiation=np.ones((1, 6), bool),
        policy=np.zeros((1, 6), int),
        termination=np.zeros((1, 6)),
        primitives=False,
    )
    assert jo.learn(KEY, corridor(), InterruptingQ(alpha=0), options, steps=20).decisions == 4


@pytest.mark.parametrize("optimiser", [0.3, optax.adam(0.1)], ids=["rate", "adam"])
def test_option_critic_descends_the_gradients_of_its_objectives(optimiser):
    mdp, rng = random_mdp(1), np.random.default_rng(0)
    options = {"policy_optimiser": optimiser, "termination_optimiser": optimiser}
    agent = OptionCritic(alpha=0.4, count=2, temperature=0.7, margin=0.05, **options)
    blank = jo.learn(KEY, mdp, agent, steps=0).state.memory
    names = ("logits", "termination_logits", "option_values", "action_values")
    tables = {n: getattr(blank, n) + rng.normal(size=getattr(blank, n).shape) for n in names}
    old = dataclasses.replace(blank, **tables)
    s, a, t = jnp.int32(2), mdp.available[2].argmax(), jnp.int32(4)
    last, no = Step(s, a, jnp.float32(1.5), jnp.float32(0.8)), jnp.bool_(False)
    choice = {"state": s, "slot": 3 + 1, "duration": 1, "reward": 1.5, "discount": 0.8, "step": 0}
    flags = {"finished": ~no, "terminated": no, "episode_ended": no}
    experience = Experience(
        **choice, **flags, next_state=t, last=last, draws=jnp.full(2, 0.999), spans=()
    )
    new = jax.jit(type(agent).update)(agent, old, experience)

    beta, q = jax.nn.sigmoid(old.termination_logits[t, 1]), old.option_values
    target = 1.5 + 0.8 * ((1 - beta) * q[t, 1] + beta * q[t].max())
    q_u, q_omega = (0.6 * x + 0.4 * target for x in (old.action_values[s, 1, a], q[s, 1]))
    np.testing.assert_allclose(
        [new.action_values[s, 1, a], new.option_values[s, 1]], [q_u, q_omega], 1e-5
    )

    def loss(parameters):
        policy = jax.nn.softmax(parameters[0][s, 1] / 0.7, where=mdp.available[s])
        ending = jax.nn.sigmoid(parameters[1][t, 1]) * (q[t, 1] - q[t].max() + 0.05)
        return ending - jnp.log(policy[a]) * (q_u - q_omega)

    before = old.logits, old.termination_logits
    optimiser = optax.sgd(optimiser) if isinstance(optimiser, float) else optimiser
    changes = optimiser.update(jax.grad(loss)(before), optimiser.init(before))[0]
    for found, start, change in zip(
        (new.logits, new.termination_logits), before, changes, strict=True
    ):
        assert change.any()
        np.testing.assert_allclose(found, start + change, atol=1e-5)


def test_option_critic_learns_four_rooms():
    world = jo.domains.four_rooms()
    mdp = world.task(world.state_at(9, 9), discount=0.99)
    curves = jax.vmap(
        lambda key: jo.learn(key, mdp, OptionCritic(), steps=100_000, points=10).curve
    )
    late = np.diff(curves(keys(8)))[:, -1].mean() / 10_000
    steps = 52 - jo.solve(world.task(world.state_at(9, 9), discount=1)).values @ mdp.start
    assert 52 / (late + 1) < 1.5 * steps  # an episode of n steps pays 52 − n


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OptionCritic(count=0), "count must be"),
        (lambda: OptionCritic(policy_optimiser=optax.adam), "policy_optimiser must be a number"),
        (lambda: IntraOptionQ(primitives_only=1), "True or False"),
        (lambda: MacroQ(option_chance=2), "option_chance must be between 0 and 1"),
        (lambda: EzGreedyQ(exponent=1), "exponent must be between"),
        (lambda: EzGreedyQ(longest=2.5), "longest must be a whole number"),
        (lambda: DynaQ(backups=-1), "backups must be between"),
        (lambda: CoveringEigenoptions(interval=0), "interval must be"),
        (lambda: CoveringEigenoptions(sweeps=0), "sweeps must be"),
        (lambda: CoveringEigenoptions().check(SimpleNamespace(num_states=2**14), None), "limit"),
        (lambda: jo.learn(KEY, corridor(), OptionCritic(), walk_to_the_end(), steps=1), "its own"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
