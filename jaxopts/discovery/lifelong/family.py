"""A family of tasks, as the lifelong methods see it; and phase 1, which estimates one."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence

import jax
import numpy as np
from scipy import sparse

from jaxopts.agents.model_based.e3 import E3
from jaxopts.core.checks import check_count
from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import require_concrete, unstack
from jaxopts.core.streams import key_words
from jaxopts.domains.domain import Domain, as_domain
from jaxopts.engine.agent import checked_inputs
from jaxopts.engine.learn import learn
from jaxopts.engine.models.tally import MAX_SAMPLES
from jaxopts.planning.solve import solve

TASKS, STEPS, SAMPLES = 40, 200_000, 70
MAX_TASKS = 1000

Tasks = Sequence[MDP] | MDP


def explore(
    key: jax.Array, world: Domain | MDP, *, tasks: int = TASKS, steps: int = STEPS, c: int = SAMPLES
) -> list[MDP]:
    """Phase 1 of lifelong learning: the MDPs that E³ estimates, from all its samples.

    Args:
        key: a random key.
        world: the domain. Each task has one of its goals, drawn with replacement.
        tasks: the number of tasks.
        steps: the steps in each.
        c: the samples of each action that make a state known.
    """
    check_phase_one(tasks, steps, c)
    key_words(key)
    world, agent = as_domain(world), E3(c=c)
    checked_inputs(world.dynamics, agent, None)
    return unstack(_explore(jax.random.split(key, (tasks, 2)), world, agent, steps))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """T solved tasks over one state space, on the host.

    Attributes:
        q: [T, S, A] their optimal values. Where a task has no action at all, as in a state that
            was never seen, every action of the world counts as optimal.
        moves: for each task, [S·A, S] the chance of going on in each state.
        ends: [T, S, A] whether an action may end the episode.
        starts: [S] whether any task can start in a state.
        resets: [S] the goals of a domain without episodes, at which an option has to end.
        discount: γ.
    """

    q: np.ndarray
    moves: list[sparse.csr_array]
    ends: np.ndarray
    starts: np.ndarray
    resets: np.ndarray
    discount: float

    @functools.cached_property
    def pooled(self) -> sparse.csr_array:
        """[S·A, S] the mean of the tasks' moves: one estimate alone can miss a rare successor.

        A task in which an action may end the episode counts for next to nothing beside the others,
        or options would rely on its goal to end them.
        """
        weights = self._tried * np.where(self.ends, 1e-9, 1).reshape(self._tried.shape)
        weights /= weights.sum(axis=0).clip(1e-300)
        shares = (moves * w[:, None] for moves, w in zip(self.moves, weights, strict=True))
        return sparse.csr_array(functools.reduce(operator.add, shares))

    @functools.cached_property
    def outcomes(self) -> Callable[..., dict[int, float]]:
        """`_outcomes` with a memory, since a search asks for the same few pairs again and again."""
        return functools.lru_cache(maxsize=2**14)(self._outcomes)

    def _outcomes(self, state: int, action: int, task: int | None = None) -> dict[int, float]:
        """The chance of going on in each state, in a task or else under the pooled moves."""
        moves, pair = (
            self.pooled if task is None else self.moves[task],
            state * self.q.shape[2] + action,
        )
        row = slice(moves.indptr[pair], moves.indptr[pair + 1])
        return dict(zip(moves.indices[row].tolist(), moves.data[row].tolist(), strict=True))

    def may_not_end(self, policy: dict[int, int], task: int | None = None) -> set[int]:
        """The states of a partial policy from which following it may never leave those states."""
        ends = self._always_ends if task is None else self.ends[task]
        entering: dict[int, list[int]] = {state: [] for state in policy}
        leaving = set()
        for state, action in policy.items():
            arrivals = self.outcomes(state, action, task).keys()
            if ends[state, action] or not arrivals or arrivals - policy.keys():
                leaving.add(state)
            for arrival in arrivals & policy.keys():
                entering[arrival].append(state)
        return _leading_to(policy.keys() - _leading_to(leaving, entering), entering)

    @functools.cached_property
    def _always_ends(self) -> np.ndarray:
        """[S, A] the pairs that may end the episode in every task that has tried them."""
        return (self.ends == self._tried.reshape(self.ends.shape)).all(axis=0)

    @functools.cached_property
    def _tried(self) -> np.ndarray:
        """[T, S·A] the pairs of which each task has a model."""
        onward = np.stack([moves.sum(axis=1) > 0 for moves in self.moves])
        return onward | self.ends.reshape(onward.shape)


def family_of(
    name: str,
    key: jax.Array,
    world: Domain | MDP,
    given: Tasks | None,
    tasks: int,
    steps: int,
    c: int,
) -> Family:
    """Solves the given tasks, or else those that `explore` estimates."""
    world = as_domain(world)
    check_phase_one(tasks, steps, c)
    if given is None:
        checked_inputs(world.dynamics, E3(), None)
    require_concrete(name, world, given, key if given is None else None)
    if given is None:
        given = explore(key, world, tasks=tasks, steps=steps, c=c)
    members = _checked(given, world)
    available = np.asarray(world.dynamics.available)
    q = np.stack([_optimal_q(task) for task in members])
    unseen = np.isneginf(q).all(axis=2, keepdims=True)
    ends = [(task.terminates & (task.probabilities > 0)).any(axis=2) for task in members]
    return Family(
        q=np.where(unseen & available, 0, q),
        moves=[_moves(task) for task in members],
        ends=np.stack(ends) & ~np.isneginf(q),
        starts=np.any([task.start > 0 for task in members], axis=0),
        resets=np.isin(np.arange(world.num_states), () if world.episodic else world.goals),
        discount=float(members[0].discount),
    )


def check_phase_one(tasks: int, steps: int, c: int, prefix: str = "") -> None:
    """Refuses bad sizes, whose names have the `prefix`."""
    check_count(f"{prefix}tasks", tasks, 1, MAX_TASKS)
    check_count(f"{prefix}steps", steps)
    check_count(f"{prefix}c", c, 1, MAX_SAMPLES)


@functools.partial(jax.jit, static_argnames="steps")
def _explore(keys: jax.Array, world: Domain, agent: E3, steps: int) -> MDP:
    def one(keys: jax.Array) -> MDP:
        task = world.task(jax.random.choice(keys[0], world.goals) if len(world.goals) else None)
        run = learn(keys[1], task, agent, steps=steps, points=1)
        return run.state.memory.model.mdp(task.start)

    return jax.vmap(one)(keys)


def _leading_to(targets: set[int], entering: dict[int, list[int]]) -> set[int]:
    found, frontier = set(targets), targets
    while frontier := {tail for head in frontier for tail in entering[head]} - found:
        found |= frontier
    return found


def _checked(given: Tasks, world: Domain) -> list[MDP]:
    if isinstance(given, MDP):
        given = unstack(given) if given.rewards.ndim == 4 else [given]
    if not isinstance(given, Sequence) or not 1 <= len(given) <= MAX_TASKS:
        raise ValueError(f"family must be a list of 1 to {MAX_TASKS:,} MDPs, or a batch of them")
    for number, task in enumerate(given):
        if not isinstance(task, MDP):
            raise ValueError(f"task {number} of the family is a {type(task).__name__}, not an MDP")
        if task.available.shape != world.dynamics.available.shape:
            raise ValueError(
                f"task {number} of the family has the shape [S, A] = {list(task.available.shape)}, "
                f"but the world has {list(world.dynamics.available.shape)}"
            )
        if not (np.isclose(task.discount, given[0].discount) and task.discount < 1):
            raise ValueError(f"task {number}: a family needs one discount, which is below 1")
    return jax.device_get(list(given))


def _optimal_q(task: MDP) -> np.ndarray:
    return np.asarray(solve(task).q, np.float64)


def _moves(task: MDP) -> sparse.csr_array:
    chances = np.where(task.available[..., None] & ~task.terminates, task.probabilities, 0)
    state, action, _ = possible = np.nonzero(chances)
    ends = state * task.num_actions + action, np.asarray(task.successors)[possible]
    shape = task.available.size, task.num_states
    return sparse.csr_array((chances[possible].astype(np.float64), ends), shape=shape)
