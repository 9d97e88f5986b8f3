"""What a user might write, rightly and wrongly."""

import dataclasses
import multiprocessing
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxopts as jo


@jo.sweeps.traits(traced=True)
def traced(key, world, howMany=2):
    """Options that repeat a random action."""
    actions = jax.random.randint(key, (howMany, 1), 0, world.num_actions)
    everywhere = np.ones((howMany, world.num_states), bool)
    return jo.OptionSet.from_arrays(
        initiation=everywhere, policy=actions * everywhere, termination=0.25 * everywhere
    )


def on_the_host(key, world, howMany=2):
    print("chatter, which must not disturb a worker")
    jax.random.key_data(key).tolist()
    return traced(key, world, howMany)


def of_any_size(key, world):
    return traced(key, world, int(jax.random.randint(key, (), 1, 4)))


def impure(key, world):
    return traced(jax.random.key(int.from_bytes(os.urandom(3))), world, 20)


def wrong_type(key, world):
    return []


def failing(key, world):
    return 1 / 0


def deadly(key, world):
    if multiprocessing.parent_process() and jax.random.key_data(key)[0]:  # a run's key
        os._exit(9)
    return traced(key, world)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Steady:
    """Always takes one action."""

    action: int = 0

    def init(self, setting):
        return setting.q

    def choose(self, q, state, draws, step):
        return jnp.where(q[state, self.action] > -jnp.inf, self.action, jnp.argmax(q[state]))

    def update(self, q, experience):
        return q


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Uncompilable(Steady):
    """Uses an operation that the compiler has no rule for."""

    def choose(self, q, state, draws, step):
        return jnp.argmax(jax.lax.digamma(1 + jnp.exp(q[state] + draws[0])))


class Traced(NamedTuple):
    q: jax.Array
    traces: jax.Array
    mass: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traces:
    """Naive Q(λ), which rewrites whole tables at each step, and sums one."""

    alpha: float = 0.5
    decay: float = 0.5

    def init(self, setting):
        return Traced(setting.q, jnp.zeros_like(setting.q), 0 * setting.discount)

    def choose(self, memory, state, draws, step):
        return jnp.argmax(memory.q[state])

    def update(self, memory, e):
        q, traces = memory.q, memory.traces.at[e.state, e.slot].set(1)
        error = e.reward + e.discount * q[e.next_state].max() - q[e.state, e.slot]
        after = Traced(q + self.alpha * error * traces, self.decay * traces, traces.sum())
        return jax.lax.cond(e.finished, lambda: after, lambda: memory)


def broken(**methods):
    cls = type("Broken", (Steady,), methods)
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))()


class Bumps(NamedTuple):
    """The steps that go nowhere, each of which counts as `weight`."""

    weight: int = 1

    def init(self, key, mdp, options):
        return 0

    def update(self, count, experience):
        return count + self.weight * (experience.next_state == experience.last.state)

    def result(self, count, state):
        return {"bumps": count}
