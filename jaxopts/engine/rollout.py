"""Follows a fixed policy over actions and options."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopts.compiler.devices import as_on_one_device
from jaxopts.compiler.primitive import compiled
from jaxopts.core.checks import check_count, check_scalar, check_whole
from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.options.policies import offered_slots
from jaxopts.core.options.questions import fit_options, is_for
from jaxopts.core.streams import key_words, weighted
from jaxopts.core.types import Key, Words
from jaxopts.engine.experience import Experience, Setting
from jaxopts.engine.learn import optional_count
from jaxopts.engine.problem import problem_of
from jaxopts.engine.run import MAX_POINTS
from jaxopts.engine.state import RunState
from jaxopts.engine.step import Simulator, prepared
from jaxopts.planning.solve import slot_chances


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Trajectory:
    """The primitive steps of a rollout, along the first axis of each field.

    Attributes:
        state: where the step began.
        action: its action, or −1 if the state offers no choice, and the rollout idled.
        reward: its reward.
        next_state: where it led, before any new episode began.
        terminated: whether it ended the episode.
        truncated: whether `episode_limit` cut the episode off after it.
        slot: the choice that it belongs to, which was made in that choice's first state; or −1.
        decided: whether it was the first step of that choice.
    """

    state: jax.Array
    action: jax.Array
    reward: jax.Array
    next_state: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    slot: jax.Array
    decided: jax.Array


def rollout(
    key: Key,
    mdp: MDP,
    policy: ArrayLike,
    options: OptionSet | None = None,
    *,
    steps: int,
    episode_limit: ArrayLike | None = None,
    start: ArrayLike | None = None,
) -> Trajectory:
    """Takes `steps` primitive steps under a policy, and starts a new episode whenever one ends.

    Args:
        key: a random key.
        mdp: the task.
        policy: a slot for each state [S], or a probability for each slot [S, M].
        options: the options on offer, or None for the primitive actions alone.
        steps: the length of the trajectory; static.
        episode_limit: the steps after which an episode is cut off.
        start: the first state. By default it is drawn, as those of later episodes always are.
            A traced one that is no state makes every reward NaN.
    """
    check_count("steps", steps, 1, MAX_POINTS)
    options, limit = fit_options(mdp, options), optional_count("episode_limit", episode_limit)
    if start is not None:
        check_scalar("start", start)
        check_whole("start", start, 0, mdp.num_states - 1)
    agent = Following(slot_chances(policy, offered_slots(mdp, options)))
    return _rollout(key_words(key), mdp, agent, options, limit, start, int(steps))


class Following(NamedTuple):
    """An agent that learns nothing, and draws its choices from `chances` [S, M]."""

    chances: jax.Array

    def init(self, setting: Setting) -> None:
        """It has no memory."""

    def choose(self, _: None, state: jax.Array, draws: jax.Array, step: jax.Array) -> jax.Array:
        """A draw from the state's row."""
        return weighted(self.chances[state], draws[1])

    def update(self, _: None, experience: Experience) -> None:
        """It stays as it is."""


@jax.jit(static_argnames="steps")
@as_on_one_device
def _rollout(
    words: Words,
    mdp: MDP,
    agent: Following,
    options: OptionSet,
    limit: jax.Array | None,
    start: jax.Array | None,
    steps: int,
) -> Trajectory:
    simulator, first = prepared(words, problem_of(mdp, options), agent, limit)
    if start is not None:
        first = dataclasses.replace(first, position=jnp.asarray(start, jnp.int32))

    def whole(simulator: Simulator, first: RunState) -> Trajectory:
        def step(run: RunState, _: None) -> tuple[RunState, Trajectory]:
            run, experience = simulator.step(run, simulator.draw(run.step))
            return run, _as_step(experience)

        return jax.lax.scan(step, first, length=steps)[1]

    path = compiled(whole, simulator, first)
    is_state = (first.position >= 0) & (first.position < mdp.num_states)
    valid = is_state & is_for(options, mdp)
    return dataclasses.replace(path, reward=jnp.where(valid, path.reward, jnp.nan))


def _as_step(experience: Experience) -> Trajectory:
    acted = experience.duration > 0
    return Trajectory(
        state=experience.last.state,
        action=jnp.where(acted, experience.last.action, EMPTY),
        reward=experience.last.reward,
        next_state=experience.next_state,
        terminated=experience.terminated,
        truncated=experience.episode_ended & ~experience.terminated,
        slot=jnp.where(acted, experience.slot, EMPTY),
        decided=experience.duration == 1,
    )
