"""The two-phase lifelong learner (Brunskill and Li 2014, §4.2)."""

import dataclasses
import inspect
from collections.abc import Callable

import jax
import numpy as np

from jaxopts.agents.model_based.r_max import RMax
from jaxopts.analysis.bounds import pair_bound
from jaxopts.analysis.optimality import planning_loss
from jaxopts.core.checks import check_count, check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.building import with_primitives
from jaxopts.core.options.policies import offered_slots
from jaxopts.core.pytrees import jit_by_class, require_concrete, unchecked_replace
from jaxopts.core.streams import key_words
from jaxopts.discovery.lifelong.family import SAMPLES, STEPS, TASKS, check_phase_one, explore
from jaxopts.discovery.lifelong.pac import pac
from jaxopts.domains.domain import Domain, as_domain
from jaxopts.engine.agent import Agent, checked_inputs
from jaxopts.engine.learn import learn
from jaxopts.engine.run import MAX_STEPS

_BATCH = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class LifelongRun:
    """What the two phases found and earned.

    Attributes:
        family: the MDPs that phase 1 estimated.
        options: the set that was discovered from them.
        bound: its `analysis.pair_bound`, on the mean of those estimates.
        primitive_bound: that of the primitive actions.
        loss: [explore_tasks] the left side of Equation 2: the most value that the set loses in any
            state of each estimate. As in phase 2, a state in which it offers nothing has all the
            primitives.
        accepted: whether phase 2 used the set: it did unless its bound is the worse one, or it
            loses more than `max_loss`.
        total_reward: [tasks] each task's undiscounted sum of rewards in phase 2.
        curve: [tasks, 100] that sum along the way, as in `learn`.
        stranded: [tasks] whether a run came to a state in which the world has no action.
    """

    family: list[MDP]
    options: OptionSet
    bound: float
    primitive_bound: float
    loss: np.ndarray
    accepted: bool
    total_reward: np.ndarray
    curve: np.ndarray
    stranded: np.ndarray


def learn_lifelong(
    key: jax.Array,
    world: Domain | MDP,
    agent: Agent | None = None,
    method: Callable[..., OptionSet] = pac,
    *,
    tasks: int = 100,
    steps: int = STEPS,
    explore_tasks: int = TASKS,
    explore_steps: int = STEPS,
    explore_c: int = SAMPLES,
    max_loss: float | None = None,
) -> LifelongRun:
    """Explores some tasks, discovers options, and learns new tasks with them. Host only.

    Args:
        key: a random key.
        world: the domain. Phase 2 draws its tasks with `sample_task`.
        agent: the learner of phase 2; by default `agents.RMax()`.
        method: the discovery method. If it has an argument `family`, that gets phase 1's MDPs.
        tasks: the number of tasks in phase 2.
        steps: the steps in each.
        explore_tasks: `explore`'s `tasks`, for phase 1.
        explore_steps: its `steps`.
        explore_c: its `c`.
        max_loss: the right side of Equation 2, in units of value. If the set loses more optimal
            value than this in any state of any estimate, phase 2 uses the primitives in its place.
            With None the loss is only reported.
    """
    world, agent = as_domain(world), RMax() if agent is None else agent
    require_concrete("learn_lifelong", key, world)
    check_count("tasks", tasks, 1, 10**6)
    check_count("steps", steps, 1, MAX_STEPS)
    checked_inputs(world.dynamics, agent, None)
    key_words(key)
    check_phase_one(explore_tasks, explore_steps, explore_c, "explore_")
    if max_loss is not None:
        check_scalar("max_loss", max_loss, 0)
    if not callable(method):
        raise ValueError(f"method must be a function of key and world, not {method!r}")
    explore_key, method_key, learn_key = jax.random.split(key, 3)
    family = explore(explore_key, world, tasks=explore_tasks, steps=explore_steps, c=explore_c)
    if "family" in inspect.signature(method).parameters:
        options = method(method_key, world, family=family)
    else:
        options = method(method_key, world)
    # The learner knows only its estimates, so they decide, and not the true dynamics.
    pooled = _mean_task(family)
    bound, primitive_bound = (float(pair_bound(pooled, offer)) for offer in (options, None))
    filled = _filled(world, options)
    loss = np.array([np.nanmax(np.asarray(planning_loss(t, filled)), initial=0) for t in family])
    accepted = bound <= primitive_bound and bool(max_loss is None or loss.max() <= max_loss)
    keys = jax.random.split(learn_key, (tasks, 2))
    used = filled if accepted else None
    checked_inputs(world.dynamics, agent, used)
    curve, stranded = jax.device_get(_phase_two(keys, world, agent, used, steps))
    return LifelongRun(
        family=family,
        options=options,
        bound=bound,
        primitive_bound=primitive_bound,
        loss=loss,
        accepted=accepted,
        total_reward=curve[:, -1],
        curve=curve,
        stranded=stranded,
    )


def _filled(world: Domain, options: OptionSet) -> OptionSet:
    """The set, with all primitive actions where it offers nothing: phase 1 can miss a state."""
    empty = ~offered_slots(world.dynamics, options).any(axis=1, keepdims=True)
    return with_primitives(options, options.primitives | empty)


def _mean_task(family: list[MDP]) -> MDP:
    """The mixture of the estimates. One alone can miss the rare move that ends an option."""
    tried = np.sum([task.available for task in family], axis=0)
    outcomes = {
        name: np.concatenate([getattr(task, name) for task in family], axis=-1)
        for name in ("successors", "probabilities", "rewards", "terminates")
    }
    outcomes["probabilities"] /= tried.clip(1)[..., None]
    return unchecked_replace(family[0], **outcomes, available=tried > 0)


@jit_by_class("steps")
def _phase_two(
    keys: jax.Array, world: Domain, agent: Agent, options: OptionSet | None, steps: int
) -> list[jax.Array]:
    def one(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
        run = learn(keys[1], world.sample_task(keys[0]), agent, options, steps=steps)
        return run.curve, run.stranded

    # Equal batches, the last padded with repeats, need only one compilation.
    batches = -(-len(keys) // _BATCH)
    places = np.arange(batches * -(-len(keys) // batches)).reshape(batches, -1) % len(keys)
    results = jax.lax.map(jax.vmap(one), keys[places])
    return [x.reshape(places.size, *x.shape[2:])[: len(keys)] for x in results]
