"""What a worker does: computes the runs of one shard, a batch at a time."""

import contextlib
import dataclasses
import operator
import platform
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from jaxopts._version import __version__
from jaxopts.agents.loop import learn
from jaxopts.compiler import guard
from jaxopts.compiler.primitive import Backend, FallbackWarning
from jaxopts.core.options import OptionSet, trimmed
from jaxopts.core.pytrees import jit_by_class, unchecked_replace, unstack
from jaxopts.domains.domain import Domain, named_task
from jaxopts.sweeps import keys
from jaxopts.sweeps.configs import Config, arguments
from jaxopts.sweeps.methods import (
    AGENTS,
    BATCHED,
    DISCOVERY,
    LEARNT,
    blaming,
    check_sources,
    find,
    is_custom,
)
from jaxopts.sweeps.spec import Table
from jaxopts.sweeps.trial import tried

Kind = Literal["fixed", "shared", "traced", "host"]

_KEPT_SETS, _SETS_AT_ONCE = 1024, 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Part:
    """How a batch gets one part of its option sets.

    Attributes:
        kind: "fixed" is one set for all runs. "shared" is drawn under `vmap`, and its tables are
            the same in all runs. "traced" is drawn under `jit`, and "host" in plain Python.
        example: the fixed set, or the shapes of a drawn one.
        name: the discovery method.
        constants: its arguments that are the same in all runs.
        variables: the names of the others.
    """

    kind: Kind
    example: OptionSet
    name: str = ""
    constants: Table = dataclasses.field(default_factory=dict)
    variables: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """All that the runs of a group have in common. Its arrays are NumPy's, to travel anywhere."""

    token: str
    world: Domain
    parts: tuple[Part, ...]
    steps: int
    points: int
    seed: int
    agents_per_set: int
    backend: Backend
    import_paths: tuple[str, ...]
    sources: dict[str, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    """Some runs of a group: `config`, `task`, `seed` and `goal` have an entry for each.

    They are computed `batch` at a time, and the last batch is padded.
    """

    job: Job
    batch: int
    configs: dict[int, Config]
    config: np.ndarray
    task: np.ndarray
    seed: np.ndarray
    goal: np.ndarray


Result = tuple[dict[str, np.ndarray], dict[str, str]]


def compute(shard: Shard) -> Result:
    """The shard's variables, and the versions of what computed them."""
    sys.path.extend(path for path in shard.job.import_paths if path not in sys.path)
    # The coordinator has given any warning about the back end of a CPU already.
    action: Any = "default" if guard.gpu() else "ignore"
    with jax.enable_x64(False), warnings.catch_warnings(action=action, category=FallbackWarning):
        kit = _kit_for(shard.job)
        numbers, config = np.unique(shard.config, return_inverse=True)
        settings = _stack([_settings(shard.job, shard.configs[n]) for n in numbers.tolist()])
        batches, done, count = [], 0, len(config)
        while done < count:
            runs = np.minimum(done + np.arange(min(shard.batch, kit.most)), count - 1)
            own = jax.tree.map(operator.itemgetter(config[runs]), settings)
            try:
                batches.append(kit.run(own, shard.task[runs], shard.seed[runs], shard.goal[runs]))
                done += len(runs)
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if "RESOURCE_EXHAUSTED" not in str(error) or len(runs) == 1:
                    raise
                kit.most = -(-len(runs) // 2)  # the device's memory ran out
    results = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)
    index = {name: getattr(shard, name) for name in ("config", "task", "seed", "goal")}
    backend = "xla" if kit.backend == "xla" else "auto"  # "compiled" gives the bits of "auto"
    return index | results, versions() | {"backend": backend}


def versions() -> dict[str, str]:
    """The packages and the device that decide a result's last bits."""
    return {
        "jaxopts": __version__,
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "machine": platform.machine(),
        "device": jax.local_devices()[0].device_kind,
    }


def make_agent(config: Config) -> Any:
    """The agent of a configuration."""
    name = config.agent["name"]
    factory = find(name, AGENTS)
    with blaming("calling it with its parameters") if is_custom(name) else contextlib.nullcontext():
        return factory(**arguments(config.agent))


def method_of(part: Part, world: Domain) -> Callable[[jax.Array, Table], OptionSet]:
    """A part's discovery method as a function of the key and the variables.

    The world is no argument, so that its graph is searched once, when the method is traced.
    """
    method = find(part.name, DISCOVERY)
    return lambda key, variables: method(key, world, **part.constants, **variables)


def batch_axes(kind: Kind, example: OptionSet) -> Any:
    """Which arrays of a part's option sets have a batch axis."""
    if kind != "shared":
        return None if kind == "fixed" else 0
    return unchecked_replace(jax.tree.map(lambda _: None, example), menu=0, _rows=0)


class _Kit:
    """A job's arrays on the device, its discovery methods, and the `most` runs that fit."""

    def __init__(self, job: Job) -> None:
        check_sources(job.sources)
        self.job, self.world = job, jax.device_put(job.world)
        self.most, self.backend = sys.maxsize, job.backend
        self.on_trial = job.backend != "xla" and guard.gpu() is not None
        self.drawers = [self._drawer(part) for part in job.parts]

    def run(self, settings: Table, task: np.ndarray, seed: np.ndarray, goal: np.ndarray) -> Table:
        job = self.job
        root = np.uint32(job.seed)
        sets = []
        for number, part in enumerate(job.parts):
            owner = 0 * task if part.name in LEARNT else task
            set_keys = keys.option_keys(root, owner, seed // job.agents_per_set, number)
            sets.append(self.drawers[number](set_keys, settings["variables"][number]))
        kinds = tuple("traced" if part.kind == "host" else part.kind for part in job.parts)
        own = {name: settings[name] for name in ("agent", "discount", "episode_limit")}
        batch = jax.random.key_data(keys.run_keys(root, task, seed)), goal, own, sets

        def learn(backend: Backend, runs: np.ndarray | None = None, steps: int = 0) -> Table:
            world, inputs, sizes = self.world, batch, (job.steps, job.points)
            if runs is not None:
                world, inputs = job.world, _chosen(batch, _axes(kinds, sets), runs)
                sizes = steps, 1
            return jax.device_get(_learn_batch(world, *inputs, kinds, *sizes, backend))

        if not self.on_trial:
            return learn(self.backend)
        results, self.backend = tried(learn, self.backend, job.steps)
        self.on_trial = False
        return results

    def _drawer(self, part: Part) -> Callable[[jax.Array, Table], OptionSet]:
        if part.kind == "fixed":
            options = jax.device_put(part.example)
            return lambda *_: options
        method = method_of(part, self.world)
        if part.kind == "shared":
            return jax.jit(jax.vmap(method, out_axes=batch_axes(part.kind, part.example)))
        if part.kind == "traced":  # one at a time, since a search may need much more than its set
            return jax.jit(lambda *inputs: jax.lax.map(lambda one: method(*one), inputs))
        return _HostDrawer(part.name, method)


class _HostDrawer:
    """Draws each distinct set of a batch once, outside `jit`. It keeps the sets that are learnt."""

    def __init__(self, name: str, method: Callable[[jax.Array, Table], OptionSet]) -> None:
        self.name, self.method = name, method
        self.sets: dict[tuple[int, ...], OptionSet] = {}

    def __call__(self, set_keys: jax.Array, _: Table) -> OptionSet:
        wanted = [tuple(words) for words in jax.random.key_data(set_keys).tolist()]
        if self.name not in LEARNT or len(self.sets) > _KEPT_SETS:
            self.sets.clear()
        if missing := [words for words in dict.fromkeys(wanted) if words not in self.sets]:
            found = self._draw(jax.random.wrap_key_data(jnp.array(missing, jnp.uint32)))
            self.sets.update(zip(missing, found, strict=True))
        return OptionSet.stack([self.sets[words] for words in wanted])

    def _draw(self, set_keys: jax.Array) -> list[OptionSet]:
        if self.name not in BATCHED:
            return [self.method(key, {}) for key in set_keys]
        sets: list[OptionSet] = []
        for first in range(0, len(set_keys), _SETS_AT_ONCE):
            batch = jax.vmap(self.method)(set_keys[first : first + _SETS_AT_ONCE], {})
            sets += map(trimmed, unstack(batch))
        return sets


_last_kit: list[_Kit] = []


def _kit_for(job: Job) -> _Kit:
    """The job's kit. The last one is kept, since a worker gets a job's shards in a row."""
    kit = next((kit for kit in _last_kit if kit.job.token == job.token), None) or _Kit(job)
    _last_kit[:] = [kit]
    return kit


def _settings(job: Job, config: Config) -> Table:
    """The numbers of a configuration that may differ between the runs of a batch."""
    return {
        "agent": make_agent(config),
        "discount": config.discount,
        "episode_limit": config.episode_limit,
        "variables": [
            {name: table[name] for name in part.variables}
            for part, table in zip(job.parts, config.parts, strict=True)
        ],
    }


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@jit_by_class("kinds", "steps", "points", "backend")
def _learn_batch(
    world: Domain,
    run_keys: jax.Array,
    goals: jax.Array,
    settings: Table,
    sets: list[OptionSet],
    kinds: tuple[Kind, ...],
    steps: int,
    points: int,
    backend: Backend,
) -> Table:
    def one(key: jax.Array, goal: jax.Array, settings: Table, sets: list[OptionSet]) -> Table:
        mdp = named_task(world, goal, settings["discount"])
        options, limit = sum(sets[1:], sets[0]), settings["episode_limit"]
        run = learn(
            key,
            mdp,
            settings["agent"],
            options,
            steps=steps,
            points=points,
            episode_limit=limit,
            backend=backend,
        )
        names = ("total_reward", "curve", "episodes", "decisions")
        return {n: getattr(run, n) for n in names} | {"stranded": run.stranded.astype(jnp.int8)}

    return jax.vmap(one, in_axes=_axes(kinds, sets))(run_keys, goals, settings, sets)


def _axes(kinds: tuple[Kind, ...], sets: list[OptionSet]) -> tuple[Any, ...]:
    """The batch axes of the runs' keys, goals, settings and sets."""
    return 0, 0, 0, [batch_axes(kind, options) for kind, options in zip(kinds, sets, strict=True)]


def _chosen(batch: Any, axes: Any, runs: np.ndarray) -> Any:
    """Some runs of a batch, on the host, so that any device can compute them."""

    def part(axis: int | None, tree: Any) -> Any:
        return tree if axis is None else jax.tree.map(operator.itemgetter(runs), tree)

    return jax.device_get(jax.tree.map(part, axes, batch, is_leaf=lambda axis: axis is None))
