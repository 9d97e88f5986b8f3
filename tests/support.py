"""Small problems, and ways to run them."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxopts as jo
from jaxopts.cli import app
from jaxopts.core import resources
from jaxopts.sweeps.running import executors
from jaxopts.sweeps.user_code import own_code

KEY = jax.random.key(0)
STORED = Path(__file__).parent / "stored"
JAXOPTS = [sys.executable, "-m", "jaxopts"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def corridor(step_reward=0.0, goal_reward=1.0, length=6, discount=0.9):
    """One action, which walks from state 0 to the goal at the far end."""
    successors = np.minimum(np.arange(length) + 1, length - 1).reshape(length, 1, 1)
    arrives = successors == length - 1
    return jo.MDP(
        successors=successors,
        probabilities=np.ones(successors.shape),
        rewards=np.where(arrives, goal_reward, step_reward),
        terminates=arrives,
        available=np.arange(length)[:, None] < length - 1,
        start=np.eye(length)[0],
        discount=discount,
    )


def walk_to_the_end(length=6, beta=0.0, **arguments):
    return jo.OptionSet.from_arrays(
        initiation=np.eye(1, length, dtype=bool),
        policy=np.zeros((1, length), int),
        termination=np.full((1, length), beta),
        **arguments,
    )


def self_loops(rewards, discount=0.9, **arguments):
    """One state, with an action for each reward."""
    rewards = np.array(rewards, float).reshape(1, -1, 1)
    return jo.MDP(
        successors=np.zeros(rewards.shape, int),
        probabilities=np.ones(rewards.shape),
        rewards=rewards,
        discount=discount,
        **arguments,
    )


def random_mdp(seed, states=6, actions=3, outcomes=3, discount=0.8, ending=0.1):
    """Fractional rewards, terminations, repeated successors and unavailable actions."""
    rng = np.random.default_rng(seed)
    shape = (states, actions, outcomes)
    available = rng.random(shape[:2]) < 0.75
    available[np.arange(states), rng.integers(actions, size=states)] = True
    return jo.MDP(
        successors=rng.integers(states, size=shape),
        probabilities=rng.dirichlet(np.ones(outcomes), shape[:2]),
        rewards=rng.normal(size=shape),
        terminates=rng.random(shape) < ending,
        available=available,
        start=rng.dirichlet(np.ones(states)),
        discount=discount,
    )


def random_options(seed, states=6, actions=3, count=3):
    rng = np.random.default_rng(seed + 1000)
    return jo.OptionSet.from_arrays(
        initiation=rng.random((count, states)) < 0.6,
        policy=rng.integers(actions, size=(count, states)),
        termination=rng.choice([0.1, 0.3, 0.6, 1], (count, states)),
        primitives=np.ones(actions, bool),
        width=count,
    )


def cli(*arguments, cwd=None):
    command = [*JAXOPTS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=500)


def as_users_run(*arguments, cwd=None):
    """Python in a new process, with all of XLA's optimisations. Returns its output."""
    line, environment = [sys.executable, *map(str, arguments)], os.environ | {"XLA_FLAGS": ""}
    result = subprocess.run(line, capture_output=True, text=True, cwd=cwd, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


class _Worker:
    """Stands in for a new process, and does each task at once."""

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def shutdown(self, kill_workers):
        """It forgets the user's code, as its process would."""
        own_code._in_use.clear()


@contextlib.contextmanager
def workers_in_process():
    """Inside, the tasks of a sweep are pickled as ever, but run in this process.

    That saves seconds of imports for each worker, and sweeps of one shape share their compilation.
    """
    with pytest.MonkeyPatch.context() as patch:
        if jax.default_backend() == "cpu":  # a real worker may be told to keep off a GPU
            patch.setattr(executors, "_process", lambda variables: _Worker())
        patch.setattr(resources, "cores", lambda: 1)
        patch.setattr(sys, "path", [*sys.path])
        yield


def invoke(*arguments):
    """The output of a command that runs in this process."""
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_refused(result, *words):
    assert result.returncode == 1, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


def write(path, text):
    Path(path).write_bytes(text.encode())
    return path
