"""What the run loop asks of a recorder, and the log in which it keeps all that it measures."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxopts.engine.agent import Experience, check_pytree
from jaxopts.engine.step import RunState
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.streams import RECORDERS, threefry
from jaxopts.core.sums import Sum

Records = dict[str, jax.Array]


class Recorder(Protocol):
    """A pytree of parameters with pure methods, which watch a run and can't change it.

    It may have `at_point(kept, state)` beside `result` or in its place. That is called at each
    point of the learning curve, and its arrays are stacked along a new first axis. A recorder that
    looks only at the agent needs no `update`.

    One that keeps facts about the task has `resume(kept, mdp, options)`, for sweeps in which the
    goal changes. Its class may name the axes of its arrays, as in `axes = {"visits": ("state",)}`,
    and say which way a record is better, as in `better = {"bumps": "lower"}`.
    """

    def init(self, key: jax.Array, mdp: MDP, options: OptionSet) -> Any:
        """What it keeps before the first step: any pytree of arrays."""

    def update(self, kept: Any, experience: Experience) -> Any:
        """What it keeps after one more primitive step, of which it sees what the agent sees."""

    def result(self, kept: Any, state: RunState) -> Records:
        """Its entries of `run.records`."""


class PointRecorder(Protocol):
    """A recorder that looks only at the points of the learning curve."""

    def init(self, key: jax.Array, mdp: MDP, options: OptionSet) -> Any:
        """As in `Recorder`."""

    def at_point(self, kept: Any, state: RunState, /) -> Records:
        """One point's entries of `run.records`."""


def checked_recorders(given: Any) -> tuple[Any, ...]:
    """One recorder or several, as a tuple. Refuses what is plainly none."""
    single = hasattr(given, "init") or not isinstance(given, list | tuple)
    recorders = (given,) if single else tuple(given)
    for recorder in recorders:
        if isinstance(recorder, type):
            raise ValueError(f"a recorder must be an instance, such as {recorder.__name__}()")
        if not is_recorder(recorder):
            raise ValueError(
                f"{recorder!r} is no recorder, such as jo.records.Visits(): it needs the method "
                "init, and result or at_point"
            )
        check_pytree("a recorder", recorder)
    return recorders


def directions_of(recorder: Any) -> dict[str, str]:
    """For the records that state it, whether "higher" or "lower" is better."""
    directions = getattr(recorder, "better", {})
    if not isinstance(directions, dict):
        raise ValueError('better must be a dict, such as {"bumps": "lower"}')
    for name, better in directions.items():
        check_direction(name, better)
    return directions


def check_direction(name: str, better: object) -> None:
    """Refuses what says neither "higher" nor "lower", unless it is None."""
    if better not in ("higher", "lower", None):
        raise ValueError(f'for {name}, better must be "higher" or "lower", not {better!r}')


def is_recorder(value: Any) -> bool:
    """Whether an object has a recorder's methods."""
    return hasattr(value, "init") and (hasattr(value, "result") or hasattr(value, "at_point"))


class Log(NamedTuple):
    """The scores that every run has, and what its recorders keep."""

    reward: Sum
    episodes: jax.Array
    decisions: jax.Array
    stranded: jax.Array
    recorders: tuple[Any, ...] = ()
    kept: tuple[Any, ...] = ()

    @classmethod
    def begin(
        cls, words: jax.Array, mdp: MDP, options: OptionSet, recorders: Sequence[Any] = ()
    ) -> "Log":
        """The log before the first step. All recorders get one key, so none depends on another."""
        own = jnp.stack(threefry(words, 0, RECORDERS))
        key, zero = jax.random.wrap_key_data(own, impl="threefry2x32"), jnp.int32(0)
        kept = jax.tree.map(jnp.asarray, tuple(r.init(key, mdp, options) for r in recorders))
        return cls(Sum.zero(mdp.discount.dtype), zero, zero, jnp.bool_(False), (*recorders,), kept)

    @property
    def pauses(self) -> bool:
        """Whether a recorder looks at the run at each point of its curve."""
        return any(hasattr(recorder, "at_point") for recorder in self.recorders)

    def add(self, experience: Experience) -> "Log":
        """The log after one more step."""
        return self._changed("update", experience)._replace(
            reward=self.reward.plus(experience.last.reward),
            episodes=self.episodes + experience.episode_ended.astype(jnp.int32),
            decisions=self.decisions + (experience.duration == 1).astype(jnp.int32),
            stranded=self.stranded | (experience.duration == 0),
        )

    def resumed(self, mdp: MDP, options: OptionSet) -> "Log":
        """The log once the task has changed."""
        return self._changed("resume", mdp, options)

    def read(self, method: str, state: RunState) -> Records:
        """The "result" or the "at_point" of all recorders that have one."""
        pairs = zip(self.recorders, self.kept, strict=True)
        return joined([_read(r, method, kept, state) for r, kept in pairs if hasattr(r, method)])

    def axes(self, final: Records, at_points: Records) -> dict[str, tuple[str, ...]]:
        """The names of each record's axes. One that has none is called after its record."""
        named = {k: v for each in self.recorders for k, v in getattr(each, "axes", {}).items()}
        axes = {}
        for name, value in joined([final, at_points]).items():
            first = ("point",) * (name in at_points)
            count = value.ndim - len(first)
            own = named.get(name, [f"{name}_{number}" for number in range(count)])
            if len(own := (own,) if isinstance(own, str) else tuple(own)) != count:
                raise ValueError(f'the record "{name}" has {count} axes, but is said to have {own}')
            axes[name] = first + own
        return axes

    def _changed(self, method: str, *arguments: Any) -> "Log":
        pairs = zip(self.recorders, self.kept, strict=True)
        return self._replace(kept=tuple(_change(r, method, kept, arguments) for r, kept in pairs))


def joined(parts: Sequence[Records]) -> Records:
    """All of some records, which must differ in their names."""
    names = [name for part in parts for name in part]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f'two records are both called "{name}"')
    return {name: value for part in parts for name, value in part.items()}


def _read(recorder: Any, method: str, kept: Any, state: RunState) -> Records:
    records = getattr(recorder, method)(kept, state)
    if not (isinstance(records, dict) and all(isinstance(name, str) for name in records)):
        raise ValueError(f"{type(recorder).__name__}.{method} must return a dict of named arrays")
    return {name: jnp.asarray(value) for name, value in records.items()}


def _change(recorder: Any, method: str, kept: Any, arguments: tuple[Any, ...]) -> Any:
    function: Callable[..., Any] | None = getattr(recorder, method, None)
    if function is None:
        return kept
    after = function(kept, *arguments)
    old, new = (
        jax.tree.map(lambda x: jax.typeof(x).str_short(short_dtypes=False), tree)
        for tree in (kept, after)
    )
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        name = type(recorder).__name__
        raise ValueError(f"{name}.{method} must return something like init's {old}, not {new}")
    return after
