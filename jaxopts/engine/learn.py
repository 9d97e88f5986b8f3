"""`learn`: checks a run's inputs, takes it from point to point of its curve, and scores it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.engine.loop import advance, prepared
from jaxopts.engine.agent import Agent, check_methods, table_of
from jaxopts.engine.origin import Origin, origin_of
from jaxopts.engine.own_options import with_room
from jaxopts.engine.recorder import Log, PointRecorder, Recorder, Records, checked_recorders
from jaxopts.engine.resuming import changed_setting, check_fit, fitted, restarted, resumed
from jaxopts.engine.step import RunState, Simulator
from jaxopts.compiler.primitive import BACKENDS, Backend, compiled
from jaxopts.core.checks import check_count, check_shape, unknown
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet, fit_options, no_options
from jaxopts.core.pytrees import is_traced, jit_by_class, unfoldable
from jaxopts.core.state_names import same_states
from jaxopts.core.streams import key_words

MAX_STEPS = 2**31 - 1
MAX_POINTS = 2**24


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
        steps: [] the steps that it took, which only `episodes` makes fewer than were asked for.
        records: the arrays of its recorders, by name.
    """

    total_reward: jax.Array
    curve: jax.Array
    episodes: jax.Array
    decisions: jax.Array
    stranded: jax.Array
    state: RunState
    steps: jax.Array = None  # type: ignore[assignment]
    records: Records = dataclasses.field(default_factory=dict)
    _curve_end: jax.Array = None  # type: ignore[assignment]  # the argument `steps`
    _axes: tuple[tuple[str, tuple[str, ...]], ...] = dataclasses.field(
        default=(), metadata={"static": True}
    )

    @property
    def q(self) -> jax.Array:
        """[S, M] the learnt values, with −inf in unavailable slots."""
        return self.state.q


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
    episodes: ArrayLike | None = None,
    memory: Any = None,
    record: Sequence[Recorder | PointRecorder] = (),
) -> Run:
    """Runs one agent on one MDP. An ensemble is `jax.vmap` of this.

    It refuses options, a state or a memory from a world whose states have other labels or cells,
    and more than 2³¹ − 1 steps in all. Where `jit` or `vmap` hides that, the run's rewards and
    values are NaN, and its counts are −1.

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
        episodes: the episodes after which the run stops, if its `steps` last that long.
        memory: an earlier run's `state`, with whose memory a new run starts on any task; or
            the memory alone, such as a table Q of your own.
        record: recorders, such as `records.Episodes()`, which fill the run's `records`.
    """
    if not (isinstance(backend, str) and backend in BACKENDS):
        raise unknown("backend", str(backend), BACKENDS)
    check_count("steps", steps, 0, MAX_STEPS)
    check_count("points", points, 1, MAX_POINTS)
    limit, budget = (
        optional_count("episode_limit", episode_limit),
        optional_count("episodes", episodes),
    )
    options, recorders = checked_inputs(mdp, agent, options), checked_recorders(record)
    fits, origin = same_states(options._names, mdp._names), None
    if state is not None:
        if memory is not None:
            raise ValueError(
                "give either state, to go on with a run, or memory, to start a new one"
            )
        fits &= _check_state(state, steps)
        fits &= check_fit(state.memory, state._origin, mdp, options, new_run=False)
    elif memory is not None:
        memory, origin = _checked_memory(memory)
        fits &= check_fit(memory, origin, mdp, options, new_run=True)
    problem = key_words(key), mdp, agent, options, limit, budget
    run = _learn(*problem, state, memory, origin, recorders, int(steps), int(points), backend)
    return _void_unless(fits, run) if is_traced(fits) else run


def train(key: jax.Array, mdp: MDP, agent: Agent, steps: jax.Array) -> Any:
    """The memory that `learn` leaves without options, for a number of steps that may be traced."""
    words, options = key_words(key), no_options(mdp)
    simulator, first = prepared(words, mdp, agent, options)
    log = Log.begin(words, mdp, options)
    return compiled(advance, "auto", simulator, first, log, steps)[0].memory


def optional_count(name: str, value: ArrayLike | None) -> jax.Array | None:
    """A checked number of steps or episodes, which may be traced."""
    if value is None:
        return None
    if not is_traced(value):
        check_count(name, np.asarray(value).tolist())
    elif np.ndim(value):
        raise ValueError(f"{name} must be one number; use jax.vmap for several")
    return jnp.asarray(value, jnp.int32)


def checked_inputs(mdp: MDP, agent: Any, options: OptionSet | None) -> OptionSet:
    """The options with room for the agent's own, once all three are known to fit together."""
    options = fit_options(mdp, options)
    check_methods(agent)
    if hasattr(agent, "check"):
        agent.check(mdp, options)
    return with_room(agent, mdp, options)


def curve_steps(steps: int, points: int) -> np.ndarray:
    """[points] the step count at each point of a learning curve."""
    return -(-np.arange(1, points + 1) * steps // points)


def point_by_point(stretch: Callable[..., tuple], first: tuple, steps: int, points: int) -> Any:
    """Repeats `stretch(*carry, length)`, on a carry that starts with a run's state and its log.

    It gives the last carry, and the total reward and the records at each point.
    """

    def to_next_point(carry: tuple, length: jax.Array) -> tuple[tuple, tuple[jax.Array, Records]]:
        # Unless a loop's length is static, XLA on a GPU waits for the host after each step.
        run, log, *_ = carry = stretch(*carry, length if steps % points else steps // points)
        return carry, (log.reward.total, log.read("at_point", run))

    lengths = jnp.asarray(np.diff(curve_steps(steps, points), prepend=0), jnp.int32)
    return jax.lax.scan(to_next_point, first, lengths)


def scored(first: RunState, outcome: tuple, steps: int) -> Run:
    """The run that `point_by_point` took from its `first` state."""
    (state, log, *_), (curve, records) = outcome
    final = log.read("result", state)
    return Run(
        total_reward=log.reward.total,
        curve=curve,
        episodes=log.episodes,
        decisions=log.decisions,
        stranded=log.stranded,
        state=state,
        steps=state.step - first.step,
        records=final | records,
        _curve_end=jnp.int32(steps),
        _axes=tuple(log.axes(final, records).items()),
    )


@jit_by_class("steps", "points", "backend")
def _learn(
    words: jax.Array,
    mdp: MDP,
    agent: Agent,
    options: OptionSet,
    limit: jax.Array | None,
    episodes: jax.Array | None,
    state: RunState | None,
    memory: Any,
    origin: Origin | None,
    recorders: tuple[Recorder | PointRecorder, ...],
    steps: int,
    points: int,
    backend: Backend,
) -> Run:
    simulator, first = prepared(words, mdp, agent, options, limit, backend)
    mdp, options = unfoldable((mdp, options))
    if state is not None:
        _check_memory("state", state.memory, first.memory)
        first = resumed(simulator, state, mdp, options, backend)
    elif memory is not None:
        _check_memory("memory", memory, first.memory)
        setting = changed_setting(agent, memory, origin, mdp, options)
        memory = fitted(agent, memory, dataclasses.replace(setting, new_task=True))
        first = restarted(simulator, dataclasses.replace(first, memory=memory), backend)
    log = Log.begin(words, mdp, options, recorders)

    def whole(advance: Callable, simulator: Simulator, episodes: Any, *first: Any) -> Any:
        def stretch(run: RunState, log: Log, length: Any) -> tuple[RunState, Log]:
            return advance(simulator, run, log, length, episodes)

        return point_by_point(stretch, first, steps, points)

    def apart(simulator: Simulator, run: RunState, log: Log, *limits: Any) -> Any:
        return compiled(lambda *inputs: advance(*inputs, *limits), backend, simulator, run, log)

    inputs = simulator, episodes, first, log
    if log.pauses:  # a kernel for each stretch, between which recorders may use all of JAX
        run = scored(first, whole(apart, *inputs), steps)
    else:
        run = scored(first, compiled(functools.partial(whole, advance), backend, *inputs), steps)
    last = dataclasses.replace(run.state, _origin=Origin.of(mdp, options))
    return dataclasses.replace(run, state=last)


def _void_unless(fits: ArrayLike, run: Run) -> Run:
    """A run that should have been refused can't pass for right, and nor can any that follows it."""

    def void(array: jax.Array) -> jax.Array:
        is_real = jnp.issubdtype(array.dtype, jnp.floating)
        return jnp.where(fits, array, jnp.nan) if is_real else array

    run = jax.tree.map(void, run)
    counts = {n: jnp.where(fits, getattr(run, n), -1) for n in ("episodes", "decisions", "steps")}
    state = dataclasses.replace(run.state, step=jnp.where(fits, run.state.step, MAX_STEPS))
    return dataclasses.replace(run, **counts, state=state)


def _check_memory(name: str, given: Any, needed: Any) -> None:
    theirs, ours = (
        [f"{leaf.dtype}{list(leaf.shape)}" for leaf in map(jnp.asarray, jax.tree.leaves(memory))]
        for memory in (given, needed)
    )
    if ours != theirs:
        raise ValueError(f"{name} holds the tables {theirs}, but this run needs {ours}")


def _check_state(state: RunState, steps: int) -> jax.Array | np.bool_:
    """Refuses a state that can't take so many more steps. If it is traced, gives whether it can."""
    if not isinstance(state, RunState):
        raise ValueError(f"state must be an earlier run's .state, not {type(state).__name__}")
    check_shape("state.step", state.step, (), "of one run")
    if is_traced(state.step):
        return state.step <= MAX_STEPS - steps
    if int(state.step) + steps > MAX_STEPS:
        raise ValueError(f"a run takes at most {MAX_STEPS:,} steps in all")
    return np.True_


def _checked_memory(given: Any) -> tuple[Any, Origin | None]:
    """The memory of a state or on its own, and where it was learnt, if that is known."""
    if isinstance(given, RunState):
        return given.memory, given._origin
    if isinstance(given, Run) or not hasattr(table_of(given), "shape"):
        kind = type(given).__name__
        raise ValueError(f"memory must be an earlier run's .state.memory or .state, not {kind}")
    return given, origin_of(given)
