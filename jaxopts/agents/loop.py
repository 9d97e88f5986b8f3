"""The run loop that all learners share."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.agents.agent import Agent, check_methods, plans, table_of
from jaxopts.agents.resuming import resumed
from jaxopts.agents.step import Events, Luck, RunState, Simulator, first_state
from jaxopts.compiler.primitive import BACKENDS, Backend, compiled
from jaxopts.core.checks import check_count, check_shape, refuse_where, unknown
from jaxopts.core.lockstep import in_any_run, where_needed
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet, fit_options, no_options, offered_slots
from jaxopts.core.pytrees import is_traced, jit_by_class, unfoldable
from jaxopts.core.streams import key_words

MAX_STEPS = 2**31 - 1
MAX_POINTS = 2**24

_CPU_BLOCK, _BLOCK = 16, 64
"""The steps between chances to plan. XLA on a GPU plans for all runs at once, so waits longer."""

Score = TypeVar("Score")
_Carry = tuple[RunState, Luck, Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """What one call of `learn` earned and learnt.

    Attributes:
        total_reward: [] the undiscounted sum of rewards, across episodes.
        curve: [points] that sum after ⌈(i + 1) · steps / points⌉ steps.
        episodes: [] the episodes that terminated or were cut off.
        decisions: [] the choices that the agent made.
        stranded: [] whether it ever had to choose in a state with no choice, and so idled.
        state: all that `learn` needs to go on from here.
    """

    total_reward: jax.Array
    curve: jax.Array
    episodes: jax.Array
    decisions: jax.Array
    stranded: jax.Array
    state: RunState

    @property
    def q(self) -> jax.Array:
        """[S, M] the learnt values, with −inf in unavailable slots."""
        return table_of(self.state.memory)


def learn(
    key: jax.Array,
    mdp: MDP,
    agent: Agent,
    options: OptionSet | None = None,
    *,
    steps: int,
    points: int = 100,
    episode_limit: ArrayLike | None = None,
    state: RunState | None = None,
    backend: Backend = "auto",
) -> Run:
    """Runs one agent on one MDP. An ensemble is `jax.vmap` of this.

    Args:
        key: a random key. A draw depends only on it and on the run's step count.
        mdp: the task.
        agent: the learner, such as `agents.MacroQ`.
        options: the options on offer, or None for the primitive actions alone.
        steps: the number of primitive steps, those inside options included; static. An option
            that they cut short is scored, but learnt from only if the run goes on.
        points: the length of the learning curve; static.
        episode_limit: the steps after which an episode is cut off, and bootstraps.
        state: an earlier run's `state`, to go on from. With the same key, the parts take
            exactly the steps of one long run.
        backend: "auto" compiles the loop where it can, and otherwise leaves it to XLA.
            "compiled" raises a ValueError where it can't, and "xla" never tries. Static.
    """
    if not (isinstance(backend, str) and backend in BACKENDS):
        raise unknown("backend", str(backend), BACKENDS)
    check_count("steps", steps, 0, MAX_STEPS)
    check_count("points", points, 1, MAX_POINTS)
    if episode_limit is not None and not is_traced(episode_limit):
        check_count("episode_limit", np.asarray(episode_limit).tolist())
    limit = None if episode_limit is None else jnp.asarray(episode_limit, jnp.int32)
    options = checked_inputs(mdp, agent, options)
    if state is not None:
        _check_state(state, steps, mdp, options)
    problem = key_words(key), mdp, agent, options, limit
    return _learn(*problem, state, int(steps), int(points), backend)


def train(key: jax.Array, mdp: MDP, agent: Agent, steps: jax.Array) -> Any:
    """The memory that `learn` leaves without options, for a number of steps that may be traced."""
    simulator, first = prepared(key_words(key), mdp, agent, no_options(mdp))
    return compiled(advance, "auto", simulator, first, _Score.zero(mdp), steps)[0].memory


def prepared(
    words: jax.Array,
    mdp: MDP,
    agent: Any,
    options: OptionSet,
    limit: jax.Array | None = None,
    backend: Backend = "auto",
) -> tuple[Simulator, RunState]:
    """A run's tables, and its state before the first step."""
    mdp, options = unfoldable((mdp, options))
    simulator = Simulator.of(words, mdp, agent, options, limit, backend)
    return simulator, first_state(simulator, mdp, options, backend)


def checked_inputs(mdp: MDP, agent: Any, options: OptionSet | None) -> OptionSet:
    """The options to use, once the agent, the MDP and they are known to fit together."""
    options = fit_options(mdp, options)
    check_methods(agent)
    if hasattr(agent, "check"):
        agent.check(mdp, options)
    return options


def advance(
    simulator: Simulator, run: RunState, score: Score, steps: jax.Array | int
) -> tuple[RunState, Score]:
    """Takes `steps` steps, and hands the events of each to `score.add`.

    The runs of a planning agent go in lock-step: one that needs a plan idles, with its own clock
    stopped, until the end of a block. So its trajectory is that of a run that plans at once.
    """
    agent: Any = simulator.agent
    end = run.step + steps

    def step(_: Any, carry: _Carry) -> _Carry:
        run, luck, score = carry
        awake = (run.step < end) & ~agent.needs_plan(run.memory) if plans(agent) else True
        run, events = simulator.step(run, luck, awake)
        # Drawn a step ahead, the random numbers don't hold up the look-ups that need them.
        return run, simulator.luck(run.step), score.add(events)

    def block(carry: _Carry) -> _Carry:
        run, luck, score = jax.lax.fori_loop(0, length, step, carry)
        needed = agent.needs_plan(run.memory)
        memory = where_needed(type(agent).plan, needed, agent, run.memory)
        return dataclasses.replace(run, memory=memory), luck, score

    def unfinished(carry: _Carry) -> jax.Array:
        return in_any_run((carry[0].step < end) | agent.needs_plan(carry[0].memory))

    first = run, simulator.luck(run.step), score
    if plans(agent):
        length = jax.lax.platform_dependent(cpu=lambda: _CPU_BLOCK, default=lambda: _BLOCK)
        run, _, score = jax.lax.while_loop(unfinished, block, first)
    else:
        run, _, score = jax.lax.fori_loop(0, steps, step, first)
    return run, score


def curve_steps(steps: int, points: int) -> np.ndarray:
    """[points] the step count at each point of a learning curve."""
    return -(-np.arange(1, points + 1) * steps // points)


class _Score(NamedTuple):
    total: jax.Array
    lost: jax.Array
    episodes: jax.Array
    decisions: jax.Array
    stranded: jax.Array

    @classmethod
    def zero(cls, mdp: MDP) -> "_Score":
        real = jnp.zeros((), mdp.rewards.dtype)
        return cls(real, real, jnp.int32(0), jnp.int32(0), jnp.bool_(False))

    def add(self, events: Events) -> "_Score":
        # Kahan's summation: a plain float32 total stops counting at 2²⁴.
        owed = events.reward + self.lost
        total = self.total + owed
        lost = owed - (total - self.total)
        # An idle step must not even move what was lost, or a total would depend on its batch.
        return _Score(
            total=jnp.where(events.acted, total, self.total),
            lost=jnp.where(events.acted, lost, self.lost),
            episodes=self.episodes + events.episode_ended.astype(jnp.int32),
            decisions=self.decisions + events.decided.astype(jnp.int32),
            stranded=self.stranded | events.stranded,
        )


@jit_by_class("steps", "points", "backend")
def _learn(
    words: jax.Array,
    mdp: MDP,
    agent: Agent,
    options: OptionSet,
    limit: jax.Array | None,
    state: RunState | None,
    steps: int,
    points: int,
    backend: Backend,
) -> Run:
    simulator, first = prepared(words, mdp, agent, options, limit, backend)
    if state is not None:
        _check_memory(state.memory, first.memory)
        first = resumed(simulator, state, *unfoldable((mdp, options)), backend)

    def whole(simulator: Simulator, run: RunState, score: _Score, lengths: jax.Array) -> Any:
        def stretch(carry: tuple[RunState, _Score], length: jax.Array) -> tuple[Any, jax.Array]:
            # Unless a loop's length is static, XLA on a GPU waits for the host after each step.
            carry = advance(simulator, *carry, length if steps % points else steps // points)
            return carry, carry[1].total

        return jax.lax.scan(stretch, (run, score), lengths)

    lengths = jnp.asarray(np.diff(curve_steps(steps, points), prepend=0), jnp.int32)
    (state, score), curve = compiled(whole, backend, simulator, first, _Score.zero(mdp), lengths)
    return Run(
        total_reward=score.total,
        curve=curve,
        episodes=score.episodes,
        decisions=score.decisions,
        stranded=score.stranded,
        state=state,
    )


def _check_memory(given: Any, needed: Any) -> None:
    theirs, ours = (
        [f"{leaf.dtype}{list(leaf.shape)}" for leaf in map(jnp.asarray, jax.tree.leaves(memory))]
        for memory in (given, needed)
    )
    if ours != theirs:
        raise ValueError(f"state holds the tables {theirs}, but this run needs {ours}")


def _check_state(state: RunState, steps: int, mdp: MDP, options: OptionSet) -> None:
    if not isinstance(state, RunState):
        raise ValueError(f"state must be an earlier run's .state, not {type(state).__name__}")
    check_shape("state.step", state.step, (), "of one run")
    if not is_traced(state.step) and int(state.step) + steps > MAX_STEPS:
        raise ValueError(f"a run takes at most {MAX_STEPS:,} steps in all")
    q = table_of(state.memory)
    if not is_traced(q, mdp.available, options):
        empty = ~np.asarray(offered_slots(mdp, options))
        if empty.shape == q.shape:
            problem = "the slot is on offer in only one of this run and the run that it continues"
            refuse_where(empty != (np.asarray(q) == -np.inf), q, ("state", "slot"), problem)
