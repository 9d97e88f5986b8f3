"""Builds and checks all that a spec names, and groups the configurations that can share a batch."""

import contextlib
import dataclasses
import math
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxopts.agents.loop import checked_inputs, learn
from jaxopts.agents.step import setting_of
from jaxopts.core.checks import naming
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet, blank_options, fit_options, no_options
from jaxopts.core.pytrees import HostOnly, unchecked_replace
from jaxopts.discovery.small_world import check_exponent
from jaxopts.domains.domain import Domain, shares_tables, task_names
from jaxopts.sweeps import keys
from jaxopts.sweeps.compute import Job, Kind, Part, batch_axes, make_agent, method_of
from jaxopts.sweeps.configs import Config, arguments, configs_of, identity
from jaxopts.sweeps.conformance import check_agent, check_discovery
from jaxopts.sweeps.experiment import MAX_RUNS, Experiment
from jaxopts.sweeps.inputs import Inputs
from jaxopts.sweeps.methods import (
    DISCOVERY,
    FIXED,
    LEARNT,
    NONE,
    blaming,
    find,
    importing_from,
    is_custom,
    source_digest,
)
from jaxopts.sweeps.spec import Spec, Table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Group:
    """Configurations that differ only in traced numbers.

    Attributes:
        job: what they have in common.
        configs: their numbers in the experiment.
        shape: equal for groups that one compilation of the learner serves.
        run_bytes: about how much memory one run of a batch takes.
    """

    job: Job
    configs: list[int]
    shape: str
    run_bytes: int


def prepare(spec: Spec, base: Path) -> tuple[Experiment, np.ndarray, list[Group]]:
    """A spec's experiment, its tasks' goals and its groups. Paths are relative to `base`."""
    paths = tuple(dict.fromkeys(str(path.resolve()) for path in (base, Path.cwd())))
    with jax.enable_x64(False), jax.default_device(jax.devices("cpu")[0]), importing_from(paths):
        inputs = Inputs(spec, base)
        spec = inputs.spec
        configs = configs_of(spec)
        agents = _agent_shapes(configs)
        goals = _goals(spec, inputs.world(configs[0].domain), len(configs))
        members: dict[Any, list[int]] = {}
        for number, config in enumerate(configs):
            parts = [identity(_constants(part)) for part in config.parts]
            # A method that learns its options does so at the configuration's discount.
            domain = identity(config.domain), config.learns_options and config.discount
            group = (domain, agents[identity(config.agent)], *parts)
            members.setdefault(group, []).append(number)
        groups, built, tried = [], {}, set()
        for (domain, agent, *parts), numbers in members.items():
            config = configs[numbers[0]]
            world = inputs.world(config.domain)
            if config.learns_options:
                world = unchecked_replace(world, dynamics=world.task([], config.discount))
            for part, table in zip(parts, config.parts, strict=True):
                if (domain, part) not in built:
                    with naming(f"[[options]] {table['label']}"):
                        built[domain, part] = _part(table, world, inputs)
            job = _job(spec, world, tuple(built[domain, part] for part in parts), paths)
            with naming(f"[agent] {config.agent['label']}"):
                for discount in {configs[number].discount for number in numbers}:
                    checked_inputs(world.task([], discount), make_agent(config), _blank(job))
            shape, run_bytes = _compiled_shape(job, agent), _run_bytes(job, config)
            if is_custom(config.agent["name"]) and agent not in tried:
                tried.add(agent)
                with naming(f"[agent] {config.agent['label']}"):
                    _try_compiling(job, config)
            groups.append(Group(job=job, configs=numbers, shape=shape, run_bytes=run_bytes))
    return Experiment(spec=spec, tasks=len(goals), map_text=inputs.map_text), goals, groups


def _job(spec: Spec, world: Domain, parts: tuple[Part, ...], paths: tuple[str, ...]) -> Job:
    names = [table["name"] for table in spec.agent] + [part.name for part in parts]
    return Job(
        token=uuid.uuid4().hex,
        world=jax.device_get(world),
        parts=parts,
        steps=spec.steps,
        points=spec.points,
        seed=spec.seed,
        agents_per_set=spec.agents_per_set,
        backend=spec.backend,
        import_paths=paths,
        sources={name: source_digest(name) for name in names if is_custom(name)},
    )


def _try_compiling(job: Job, config: Config) -> None:
    """Warns or raises if a user's agent can't be compiled: once, and before any work starts."""

    def total(agent: Any, mdp: MDP, options: OptionSet) -> jax.Array:
        run = learn(jax.random.key(0), mdp, agent, options, steps=1, points=1, backend=job.backend)
        return run.total_reward

    if job.backend != "xla":
        with blaming("running it on this domain"):
            traced = jax.jit(total).trace(make_agent(config), job.world.dynamics, _blank(job))
        traced.lower()


def _compiled_shape(job: Job, agent: tuple[Any, ...]) -> str:
    sets = [(part.kind, _shapes(part.example)) for part in job.parts]
    return repr((job.steps, job.points, job.backend, _shapes(job.world), agent, sets))


def _part(table: Table, world: Domain, inputs: Inputs) -> Part:
    if "file" in table:
        saved = fit_options(world.dynamics, inputs.options[table["file"]])
        return Part(kind="fixed", example=jax.device_get(saved))
    name, key = table["name"], jax.random.key(0)
    primitives = jax.device_get(no_options(world.dynamics))
    if name == NONE:
        return Part(kind="fixed", example=primitives)
    method = find(name, DISCOVERY)
    if name in FIXED:
        return Part(kind="fixed", example=jax.device_get(method(key, world, **arguments(table))))
    if name in LEARNT:
        with contextlib.suppress(HostOnly):  # by then it has checked its arguments
            jax.eval_shape(lambda key: method(key, world, **arguments(table)), key)
        guess = blank_options(world.dynamics, 2 * world.num_states, 2 * world.num_actions)
        return Part(
            kind="host", example=jax.device_get(guess), name=name, constants=arguments(table)
        )
    if is_custom(name):
        check_discovery(method, world, **arguments(table))
    constants = arguments(_constants(table))
    variables = {k: v for k, v in arguments(table).items() if k not in constants}
    part = Part(
        kind="host", example=primitives, name=name, constants=constants, variables=(*variables,)
    )
    draw = method_of(part, world)
    traced_once = jax.jit(draw)
    try:
        example = jax.eval_shape(traced_once, key, variables)
    except Exception:
        if not is_custom(name):
            raise
        # It passed its check when called plainly, so it only can't be traced.
        return dataclasses.replace(part, example=jax.device_get(draw(key, variables)))
    kind: Kind = "shared"
    try:
        together = jax.vmap(traced_once, (0, None), batch_axes(kind, example))
        jax.eval_shape(together, key[None], variables)
    except (ValueError, NotImplementedError):  # its tables depend on the key
        kind = "traced"
    return dataclasses.replace(part, kind=kind, example=example)


def _constants(table: Table) -> Table:
    """A part without its traced argument, the small-world exponent."""
    if table.get("name") != "small-world":
        return table
    with naming("[[options]] small-world"):
        check_exponent(table["r"])
    return {key: value for key, value in table.items() if key != "r"}


def _agent_shapes(configs: Sequence[Config]) -> dict[str, tuple[Any, ...]]:
    """The pytree structure of each distinct agent, by its identity."""
    shapes: dict[str, tuple[Any, ...]] = {}
    checked = set()
    for config in configs:
        if (key := identity(config.agent)) not in shapes:
            with naming(f"[agent] {config.agent['label']}"):
                agent = make_agent(config)
                structure = _shapes(agent)
                if is_custom(config.agent["name"]) and structure not in checked:
                    check_agent(agent)
            checked.add(structure)
            shapes[key] = structure
    return shapes


def _goals(spec: Spec, world: Domain, configs: int) -> np.ndarray:
    goals = task_names(world)
    tasks = len(goals) if spec.tasks == "all" else spec.tasks
    if (runs := configs * tasks * spec.seeds) > MAX_RUNS:
        raise ValueError(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,} in one sweep; "
            "lower seeds or tasks, or split the lists over several specs"
        )
    if spec.tasks == "all":
        return goals
    return np.asarray(keys.drawn_goals(np.uint32(spec.seed), goals, tasks))


def _run_bytes(job: Job, config: Config) -> int:
    """Twice the tables that belong to one run, which leaves room for XLA's working copies."""
    states, actions, outcomes = job.world.dynamics.successors.shape
    slots = actions + sum(part.example.width for part in job.parts)
    agent, problem = make_agent(config), (job.world.dynamics, _blank(job))
    memory = _bytes(jax.eval_shape(lambda *problem: agent.init(setting_of(*problem)), *problem))
    own_tables = len(job.world.goals) > 1 and not shares_tables(job.world)
    task = states * (9 * actions * outcomes + 40) * own_tables
    kinds = {part.kind for part in job.parts}
    sets = 0 if kinds == {"fixed"} else 12 * states * slots
    if kinds & {"traced", "host"}:  # then a union copies its other parts' tables for each run too
        sets += sum(_bytes(part.example) for part in job.parts)
    return 2 * (memory + task + sets + 4 * job.points + 256)


def _blank(job: Job) -> OptionSet:
    """A set with the shape of a run's union."""
    sizes = [(part.example.num_options, part.example.width) for part in job.parts]
    return blank_options(job.world.dynamics, *np.sum(sizes, axis=0).tolist())


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _shapes(tree: Any) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((np.shape(x), str(getattr(x, "dtype", type(x)))) for x in leaves)
