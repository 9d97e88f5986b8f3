"""Agents as users write them, which draw, sort and make options, are compiled."""

from typing import NamedTuple

import emulator
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import strictly
from support import keys

import jaxopts as jo
from jaxopts.compiler import gpu

MDP = jo.domains.open_grid(3, 3).task(8)


class Beliefs(NamedTuple):
    q: jax.Array
    losses: jax.Array


class Thompson(NamedTuple):
    """Takes each state for a bandit, with a beta belief about each slot's chance of a reward."""

    def init(self, setting):
        return Beliefs(setting.q, jnp.zeros_like(setting.q))

    def choose(self, beliefs, state, draws, step):
        key = jax.random.wrap_key_data(jax.lax.bitcast_convert_type(draws, np.uint32))
        chances = jax.random.beta(key, 1 + beliefs.q[state], 1 + beliefs.losses[state])
        return jnp.argsort(chances)[-1]

    def update(self, beliefs, e):
        won, place = e.reward > 0, (e.state, e.slot)
        return Beliefs(beliefs.q.at[place].add(won), beliefs.losses.at[place].add(~won))


class Habits(NamedTuple):
    q: jax.Array
    options: jo.OptionSet


class Habit(NamedTuple):
    """At step 100, it gains an option that can start wherever it has learnt of a reward."""

    room = 1

    def init(self, setting):
        return Habits(setting.q, jo.OptionSet.room(1, *setting.available.shape))

    def choose(self, memory, *situation):
        return jo.agents.MacroQ().choose(memory.q, *situation)

    def update(self, memory, e):
        return jax.lax.cond(e.step == 100, self.add_habit, lambda m: m, self.learn(memory, e))

    def learn(self, memory, e):
        q = jo.agents.MacroQ().update(memory.q, e)
        return memory._replace(q=jnp.where(e.step < 100, q, memory.q))

    def add_habit(self, memory):
        hopeful, greedy = memory.q.max(axis=1)[None] > 0, memory.q[:, :4].argmax(axis=1)[None]
        habit = jo.OptionSet.from_arrays(initiation=hopeful, policy=greedy, termination=~hopeful)
        return memory._replace(options=memory.options.put(0, habit))


def memories(agent, backend):
    def run(key):
        return jo.learn(key, MDP, agent, steps=600, backend=backend).state.memory

    return jax.device_get(jax.jit(jax.vmap(run))(keys(8)))


def test_thompson_sampling_takes_xlas_steps_and_finds_the_rewarded_moves():
    ours, xlas = memories(Thompson(), "compiled"), memories(Thompson(), "xla")
    np.testing.assert_array_equal(ours, xlas)
    tries = (ours.q + ours.losses).sum(axis=0)
    rewards = (MDP.rewards * MDP.probabilities).sum(axis=2)
    np.testing.assert_array_equal(tries.argmax(axis=1)[5::2], rewards.argmax(axis=1)[5::2])


def test_an_initiation_set_is_computed_during_a_compiled_run():
    memory = memories(Habit(), "compiled")
    hopeful = memory.q.max(axis=2) > 0
    assert hopeful.any() and not hopeful.all()
    np.testing.assert_array_equal(memory.options.initiation[:, 0], hopeful)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a real GPU")
def test_a_gpus_kernel_assembles_and_draws_and_sorts_as_a_cpus_does():
    def launch(text, blocks):
        emulator.assemble(gpu.ptx(text), "sm_80")
        return emulator.launch_on_host(text, blocks)

    def draws(key):
        x = jax.random.gamma(key, 0.7, (9,))
        bounded = jax.random.truncated_normal(key, -x[0], x[1])
        return jnp.append(jnp.sort(x), bounded + jax.random.poisson(key, 20 * x[0]))

    def batch():
        return jax.jit(jax.vmap(lambda key: strictly(draws, key)))(keys(8))

    with emulator.as_gpu(launch):
        threads = batch()
    np.testing.assert_array_equal(threads, batch())
