"""A user's agent may have every hook that the built-in ones use."""

import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from support import KEY, self_loops

import jaxopts as jo


class Memory(NamedTuple):
    q: jax.Array
    options: jo.OptionSet


class Stubborn(NamedTuple):
    """It always takes its one option, which takes the last action once."""

    last: int = -1
    room = 1

    def with_setting(self, setting):
        return Stubborn(jnp.int32(setting.available.shape[1] - 1))

    def init(self, setting):
        return Memory(setting.q.at[:, -1].set(-1), jo.OptionSet.room(1, *setting.available.shape))

    def choose(self, memory, state, draws, step):
        return self.last + 1

    def update(self, memory, experience):
        return memory

    def steer_option(self, memory, option, state):
        return self.last, jnp.float32(1)

    def greedy_ranking(self, memory):
        return -memory.q.at[:, 0].set(-2)


def test_the_loop_and_the_recorders_use_a_users_hooks():
    jo.sweeps.check_agent(Stubborn())
    mdp, record = self_loops([1, 2, 5], discount=0.5), [jo.records.Greedy()]
    run = jo.learn(KEY, mdp, Stubborn(), steps=10, points=1, record=record)
    assert run.total_reward == 50
    assert run.records["greedy_value"][0] == pytest.approx(1 / (1 - 0.5))


def test_the_xla_back_end_loads_no_compiler_of_its_own():
    script = """
import sys, jax, jaxopts as jo
record = [jo.records.Cover(), jo.records.Rollouts()]
mdp, agent = jo.domains.open_grid(1, 2).task(), jo.agents.MacroQ()
run = lambda key: jo.learn(key, mdp, agent, steps=1, points=1, record=record, backend="xla")
jax.jit(run).lower(jax.random.key(0))
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
