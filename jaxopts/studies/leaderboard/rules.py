"""The leaderboard's worlds and contenders, and the effort that each contender gets."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxopts.core.pytrees import as_array
from jaxopts.domains.domain import Domain
from jaxopts.sweeps.spec.names import DOMAINS, NONE

STEPS, POINTS = 40_000, 10
PLAIN, INTRA = "macro-q", "intra-option-q"
BOARDS = ("four-rooms", "open-grid", "rooms", "taxi", "hanoi", "sparse-four-rooms", "sparse-rooms")

_ALPHAS = {"taxi": (0.1, 0.9), "hanoi": (0.1, 1.0)}


class Board(NamedTuple):
    """A world with its goals to learn from and to score on, the range of α, and the ε to try."""

    training: Domain
    held_out: Domain
    alphas: tuple[float, float]
    epsilons: tuple[float, float]

    @property
    def holds_out(self) -> bool:
        """Whether the scored goals are others than the training goals."""
        return not np.array_equal(self.training.goals, self.held_out.goals)


@functools.cache
def board_named(name: str) -> Board:
    """One of `BOARDS`. Its goals are dealt to the two halves in turn, unless there is only one."""
    is_sparse = name.startswith("sparse-")
    rewards = {"step_reward": 0.0, "goal_reward": 1.0} if is_sparse else {}
    world = DOMAINS[name.removeprefix("sparse-")](**rewards)
    if is_sparse:
        dynamics = dataclasses.replace(world.dynamics, discount=as_array(0.99, np.float32))
        world = dataclasses.replace(world, dynamics=dynamics)
    goals = np.asarray(world.goals)
    if name == "hanoi":  # every arrangement in which the largest disc has moved
        goals = np.arange(world.num_states // 3, world.num_states)
    halves = (goals[0::2], goals[1::2]) if len(goals) > 1 else (goals, goals)
    training, held_out = (dataclasses.replace(world, goals=half) for half in halves)
    if is_sparse:
        return Board(training, held_out, (0.1, 0.6), (0.01, 0.1))
    return Board(training, held_out, _ALPHAS.get(name, (0.4, 0.9)), (0.001, 0.01))


@dataclasses.dataclass(frozen=True)
class Contender:
    """A method, the agents that use its sets, and all in which it is treated apart.

    Attributes:
        method: its name.
        parameter: the one that is tuned. With no options, it is the agent's.
        values: those to try. Their number divides `Effort.settings`.
        fixed: the arguments that are neither tuned nor left at their defaults.
        suffix: what its label adds to the method's name.
        agents: their names.
        quick: whether a quick run has it.
        care: how many times the usual runs its tuning gets.
        traced: whether one compilation of the method serves all keys and values.
        reads_goals: whether it solves the tasks that it is given, and so needs others to score on.
        takes_family: whether it gets the estimated tasks of a phase 1, which such methods share.
        searches: whether it races sets itself, starting from the control and at its rates. That
            takes longer than a dozen other entries, so it finds one set. It should beat them all.
    """

    method: str
    parameter: str = ""
    values: tuple[float | None, ...] = (None,)
    fixed: Mapping[str, object] = dataclasses.field(default_factory=dict)
    suffix: str = ""
    agents: tuple[str, ...] = (PLAIN, INTRA)
    quick: bool = False
    care: int = 1
    traced: bool = False
    reads_goals: bool = False
    takes_family: bool = False
    searches: bool = False

    @property
    def label(self) -> str:
        """What the tables call its options."""
        return self.method + self.suffix

    @property
    def has_options(self) -> bool:
        """Whether it has a method, and is not just an agent."""
        return self.method != NONE

    def arguments(self, value: float | None) -> dict[str, object]:
        """Its arguments, with one of its values."""
        return {self.parameter: value, **self.fixed} if self.parameter else {**self.fixed}


# All gains are over these two, so a poor choice of their rates would flatter all the others.
BASELINE = Contender(NONE, agents=(PLAIN,), quick=True, care=8)
CONTROL = Contender("moving", agents=(PLAIN,), quick=True, care=8)

CONTENDERS = (
    Contender("searched", fixed={"replace": True}, searches=True),
    BASELINE,
    Contender(NONE, "exponent", (1.5, 2.0, 3.0), agents=("ez-greedy-q",)),
    Contender(NONE, "temperature", (None, 0.01, 0.1, 0.3, 1.0), agents=("option-critic",)),
    CONTROL,
    Contender("repeat", "beta", (0.0, 0.1, 0.3), quick=True),
    Contender("doors", quick=True),
    Contender("random", "count", (10, 50, 200), quick=True),
    Contender("neighbour", "count", (10, 50, 200)),
    Contender("small-world", "r", (0.75, 2.0, 3.0), traced=True),
    Contender("betweenness"),
    Contender("eigenoptions", "count", (2, 4, 8)),
    Contender("eigenoptions", "count", (2, 4, 8), {"point": True}, suffix="-point"),
    Contender("covering", "count", (2, 4, 8)),
    Contender("successor", "count", (2, 4, 8)),
    Contender("diffusion", "t", (4, 16, 64)),
    # Each nested set would need a compilation.
    Contender("louvain", "resolution", (0.05, 0.3, 1.0), {"nested": False}),
    Contender("learnt-betweenness", "budget", (10**4, 10**5, 10**6)),
    Contender("reward-respecting", "bonus", (0.1, 1.0, 10.0), reads_goals=True),
    Contender("planning-time", "count", (2, 4, 8), reads_goals=True),
    Contender("learnt-small-world", "r", (0.75, 2.0, 3.0), traced=True, reads_goals=True),
    Contender("policy-blocks", "blocks", (1, 3, 10), reads_goals=True, takes_family=True),
    Contender("pac", "epsilon", (0.005, 0.05, 0.5), reads_goals=True, takes_family=True),
    Contender("pruned", "epsilon", (0.005, 0.05, 0.5), reads_goals=True, takes_family=True),
)


class Effort(NamedTuple):
    """What each agent gets with each method.

    Attributes:
        settings: the pairs of an α and a value of the method's parameter. Each is tried at two ε.
        tuning: the heats that those trials share.
        replicates: the independent parts of the score, each with its own set if sets are random.
        heats: the heats in each of those.
    """

    settings: int = 15
    tuning: int = 60
    replicates: int = 16
    heats: int = 3
