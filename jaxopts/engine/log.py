"""The log in which a run keeps its scores, and all that its recorders measure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.streams import RECORDERS, threefry
from jaxopts.core.sums import Sum
from jaxopts.core.types import PyTree, Words
from jaxopts.engine.experience import Experience
from jaxopts.engine.recorder import Observer, Recorder, Records
from jaxopts.engine.state import RunState


class Log(NamedTuple):
    """The scores that every run has, and what its recorders keep."""

    reward: Sum
    episodes: jax.Array
    decisions: jax.Array
    stranded: jax.Array
    observers: tuple[Observer, ...]
    kept: tuple[PyTree, ...]

    @classmethod
    def begin(
        cls, words: Words, mdp: MDP, options: OptionSet, recorders: Sequence[Recorder] = ()
    ) -> "Log":
        """The log before the first step. All recorders get one key, so none depends on another."""
        own, observers = jnp.stack(threefry(words, 0, RECORDERS)), tuple(map(Observer, recorders))
        key, zero = jax.random.wrap_key_data(own, impl="threefry2x32"), jnp.int32(0)
        kept = jax.tree.map(jnp.asarray, tuple(o.init(key, mdp, options) for o in observers))
        return cls(Sum.zero(mdp.discount.dtype), zero, zero, jnp.bool_(False), observers, kept)

    @property
    def pauses(self) -> bool:
        """Whether a recorder looks at the run at each point of its curve."""
        return any("at_point" in observer.own for observer in self.observers)

    def add(self, experience: Experience) -> "Log":
        """The log after one more step."""
        return self._changed("update", lambda o, kept: o.update(kept, experience))._replace(
            reward=self.reward.plus(experience.last.reward),
            episodes=self.episodes + experience.episode_ended.astype(jnp.int32),
            decisions=self.decisions + (experience.duration == 1).astype(jnp.int32),
            stranded=self.stranded | (experience.duration == 0),
        )

    def resumed(self, mdp: MDP, options: OptionSet) -> "Log":
        """The log once the task has changed."""
        return self._changed("resume", lambda o, kept: o.resume(kept, mdp, options))

    def at_point(self, state: RunState) -> Records:
        """All records at a point of the curve."""
        return self._read("at_point", lambda o, kept: o.at_point(kept, state))

    def result(self, state: RunState) -> Records:
        """All records at the end."""
        return self._read("result", lambda o, kept: o.result(kept, state))

    def axes(self, final: Records, at_points: Records) -> dict[str, tuple[str, ...]]:
        """The names of each record's axes. One that has none is called after its record."""
        named = {name: axes for each in self.observers for name, axes in each.axes.items()}
        axes = {}
        for name, value in merged_records([final, at_points]).items():
            first = ("point",) if name in at_points else ()
            count = value.ndim - len(first)
            own = named.get(name, [f"{name}_{number}" for number in range(count)])
            if len(own := (own,) if isinstance(own, str) else tuple(own)) != count:
                raise ValueError(f'the record "{name}" has {count} axes, but is said to have {own}')
            axes[name] = first + own
        return axes

    def _changed(self, method: str, call: Callable[[Observer, PyTree], PyTree]) -> "Log":
        after = tuple(map(call, self.observers, self.kept))
        for observer, *both in zip(self.observers, self.kept, after, strict=True):
            old, new = jax.tree.map(lambda x: jax.typeof(x).str_short(short_dtypes=False), both)
            if jax.tree.flatten(old) != jax.tree.flatten(new):
                place = f"{observer.name}.{method}"
                raise ValueError(f"{place} must return something like init's {old}, not {new}")
        return self._replace(kept=after)

    def _read(self, method: str, call: Callable[[Observer, PyTree], Records]) -> Records:
        parts = [*map(call, self.observers, self.kept)]
        for observer, part in zip(self.observers, parts, strict=True):
            if not (isinstance(part, dict) and all(isinstance(name, str) for name in part)):
                raise ValueError(f"{observer.name}.{method} must return a dict of named arrays")
        return {name: jnp.asarray(value) for name, value in merged_records(parts).items()}


def merged_records(parts: Sequence[Records]) -> Records:
    """All of some records, which must differ in their names."""
    names = [name for part in parts for name in part]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f'two records are both called "{name}"')
    return {name: value for part in parts for name, value in part.items()}
