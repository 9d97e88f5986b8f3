"""Checks all that an experiment names, and groups the configurations that can share a batch."""

import collections
import contextlib
import dataclasses
import math
import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxopts.agents.agent import plans
from jaxopts.agents.loop import checked_inputs, learn
from jaxopts.agents.step import setting_of
from jaxopts.core.checks import naming
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet, blank_options
from jaxopts.core.padding import room_for
from jaxopts.core.pytrees import unchecked_replace
from jaxopts.discovery.traits import traits_of
from jaxopts.domains.domain import Domain, shares_tables
from jaxopts.registry.calls import Call
from jaxopts.registry.conformance import check_agent, checked_set
from jaxopts.registry.names import calling_users_code
from jaxopts.registry.schedules import NamedSchedule, check_rate
from jaxopts.sweeps.experiment import Config, Experiment
from jaxopts.sweeps.inputs import tasks_of
from jaxopts.sweeps.sources import Source, source_of

_COMPILING = 4e9
"""Compiling takes about as long as this many steps lose to one empty slot."""

_MANY_SETS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Group:
    """Configurations that differ only in traced numbers. It holds no arrays of a device.

    Attributes:
        configs: their numbers in the experiment.
        world: the domain of their tasks.
        goals: [tasks] the `task_names` of those.
        sources: one for each part of their options.
        agent_shape: equal for agents that one compilation serves.
        run_bytes: about how much memory one run of a batch takes.
        paddable: whether empty slots are known to change none of their results.
        room: the shapes that their sets are padded to, to share a compilation with others; or None.
        token: tells a worker that it has met the group before.
    """

    configs: np.ndarray
    world: Domain
    goals: np.ndarray
    sources: tuple[Source, ...]
    agent_shape: Any
    run_bytes: int
    paddable: bool
    room: OptionSet | None = None
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def shape(self) -> str:
        """Equal for groups that one compilation of the learner serves, at one number of steps."""
        sets = [(s.sharing, s.example) for s in self.sources] if self.room is None else self.room
        return repr((_shapes(self.world), self.agent_shape, _shapes(sets)))


def groups_of(
    experiment: Experiment, worlds: dict[str, Domain]
) -> tuple[list[Group], dict[str, OptionSet]]:
    """The groups; and a set of each of the user's methods, by its key among the fingerprints."""
    configs, agents = experiment.configs, _agent_shapes(experiment)
    members: dict[Any, list[int]] = collections.defaultdict(list)
    examples: dict[str, OptionSet] = {}
    for number, config in enumerate(configs):
        for part in config.options.parts:
            if part.is_own and (key := config.domain.identity + part.identity) not in examples:
                with naming(f"[[options]] {part.label}"):
                    world = _world_for(part, config, worlds)
                    examples[key] = checked_set(part.function, jax.device_put(world), part.keywords)
        parts = [_source_key(part, config) for part in config.options.parts]
        members[config.domain.identity, agents[config.agent.identity], *parts].append(number)
    groups, sources, compiled = [], {}, set()
    for (domain, agent, *parts), numbers in members.items():
        own, first = [configs[number] for number in numbers], configs[numbers[0]]
        for place, (key, part) in enumerate(zip(parts, first.options.parts, strict=True)):
            with naming(f"[[options]] {part.label}"):
                world = _world_for(part, first, worlds)
                if key not in sources:
                    sources[key] = source_of(part, world, examples.get(domain + part.identity))
                _check_extremes([config.options.parts[place] for config in own], world)
        group = _group(experiment, numbers, worlds[domain], tuple(map(sources.get, parts)), agent)
        if first.agent.is_own and agent not in compiled:
            compiled.add(agent)
            with naming(f"[agent] {first.agent.label}"):
                _try_compiling(group, first, experiment)
        groups.append(group)
    _hint_at_traits(experiment)
    return _sharing_compilations(groups, experiment), examples


def make_agent(call: Call) -> Any:
    """The agent of a configuration."""
    function, activity = call.function, "calling it with its parameters"
    with calling_users_code(activity) if call.is_own else contextlib.nullcontext():
        return function(**call.keywords)


def _agent_shapes(experiment: Experiment) -> dict[str, Any]:
    """The pytree structure of each distinct agent, by its identity."""
    shapes, checked = {}, set[Any]()
    for identity, call in {c.agent.identity: c.agent for c in experiment.configs}.items():
        with naming(f"[agent] {call.label}"):
            agent = make_agent(call)
            # JAX can take the structures of two users' classes for the same.
            shapes[identity] = repr((call.name, id(type(agent)), _shapes(agent)))
            if shapes[identity] not in checked and call.is_own:
                check_agent(agent)
            for name, value in call.arguments.items():
                if isinstance(value, NamedSchedule) and not call.is_own and value not in checked:
                    check_rate(name, value, experiment.spec.steps)
                    checked.add(value)
        checked.add(shapes[identity])
    return shapes


def _source_key(part: Call, config: Config) -> Any:
    """Equal for parts that one source serves."""
    traits = traits_of(part.function)
    constants = {k: v for k, v in part.arguments.items() if k not in traits.varying}
    lacking = [name for name in traits.varying if name not in part.arguments]
    call = part.with_(arguments=constants) if traits.varying else part
    return config.domain.identity, call.identity, traits.learnt and config.discount, *lacking


def _world_for(part: Call, config: Config, worlds: dict[str, Domain]) -> Domain:
    """A method that learns its options does so at the configuration's discount."""
    world = worlds[config.domain.identity]
    if not traits_of(part.function).learnt:
        return world
    dynamics = unchecked_replace(world.dynamics, discount=np.float32(config.discount))
    return unchecked_replace(world, dynamics=dynamics)


def _check_extremes(parts: Sequence[Call], world: Domain) -> None:
    """A method can't check a traced number, so it is shown the least and the greatest of each."""
    for name in traits_of(parts[0].function).varying if not parts[0].is_own else ():
        ordered = sorted(parts, key=lambda part: part.arguments[name])
        for part in {each.identity: each for each in (ordered[0], ordered[-1])}.values():
            method, keywords = part.function, part.keywords
            jax.eval_shape(lambda key: method(key, world, **keywords), jax.random.key(0))  # noqa: B023


def _group(
    experiment: Experiment, numbers: list[int], world: Domain, sources: Any, agent_shape: Any
) -> Group:
    first = experiment.configs[numbers[0]]
    (world, goals), agent = tasks_of(experiment.spec, world), make_agent(first.agent)
    blank = _blank(world, sources)
    with naming(f"[agent] {first.agent.label}"):
        for discount in {experiment.configs[number].discount for number in numbers}:
            checked_inputs(world.task([], discount), agent, blank)
    states, actions, outcomes = world.dynamics.successors.shape
    problem, sharing = (world.dynamics, blank), {source.sharing for source in sources}
    own = _bytes(jax.eval_shape(lambda *problem: agent.init(setting_of(*problem)), *problem))
    own += states * (9 * actions * outcomes + 40) * (len(goals) > 1 and not shares_tables(world))
    own += 12 * states * (actions + blank.width) * (sharing != {"set"})
    # If one part has tables for each run, a union copies those of its other parts too.
    own += sum(_bytes(source.example) for source in sources) * ("nothing" in sharing)
    return Group(
        configs=np.array(numbers),
        world=world,
        goals=goals,
        sources=sources,
        agent_shape=agent_shape,
        run_bytes=2 * (own + 4 * experiment.spec.points + 256),  # with XLA's working copies
        paddable=not (first.agent.is_own or plans(agent) or "nothing" in sharing),
    )


def _sharing_compilations(groups: list[Group], experiment: Experiment) -> list[Group]:
    """Pads the sets of small groups to one shape, where that costs less than to compile each."""
    families = collections.defaultdict(list)
    for group in filter(lambda group: group.paddable, groups):
        families[repr((_shapes(group.world), group.agent_shape))].append(group)
    padded: dict[Group, Group] = {}
    for family in families.values():
        world, spec = family[0].world, experiment.spec
        widths = {group: _blank(world, group.sources).width for group in family}
        steps = spec.seeds * (spec.steps + 20 * world.num_states)  # with those of building tables
        losses = {
            group: (max(widths.values()) - width + 4)
            * steps
            * len(group.configs)
            * len(group.goals)
            for group, width in widths.items()
        }
        small = [group for group in family if losses[group] < _COMPILING]
        if len({group.shape for group in small}) > 1:
            unions = [[source.example for source in group.sources] for group in small]
            room = room_for(unions, world.num_states, world.num_actions)
            run_bytes = max(g.run_bytes for g in small) + 24 * math.prod(room.menu.shape)
            padded |= {g: dataclasses.replace(g, room=room, run_bytes=run_bytes) for g in small}
    return [padded.get(group, group) for group in groups]


def _try_compiling(group: Group, config: Config, experiment: Experiment) -> None:
    """Warns or raises if a user's agent can't be compiled: once, and before any work starts."""

    def total(agent: Any, mdp: MDP, options: OptionSet) -> jax.Array:
        run = learn(jax.random.key(0), mdp, agent, options, steps=1, points=1, backend=backend)
        return run.total_reward

    if (backend := experiment.spec.backend) != "xla":
        problem = group.world.dynamics, _blank(group.world, group.sources)
        with calling_users_code("running it on this domain"):
            traced = jax.jit(total).trace(make_agent(config.agent), *problem)
        traced.lower()


def _hint_at_traits(experiment: Experiment) -> None:
    parts = {part.label: part for c in experiment.configs for part in c.options.parts}
    sets = math.prod(experiment.shape[1:]) // experiment.spec.agents_per_set
    for label, part in parts.items():
        if sets > _MANY_SETS and part.is_own and not hasattr(part.function, "traits"):
            warnings.warn(
                f"{label} will be called in plain Python for each of {sets:,} sets; if it can be "
                "traced, or ignores its key, say so with jo.sweeps.traits",
                stacklevel=1,
            )


def _blank(world: Domain, sources: Sequence[Source]) -> OptionSet:
    """A set with the shape of a run's union."""
    sizes = [(source.example.num_options, source.example.width) for source in sources]
    return blank_options(world.dynamics, *np.sum(sizes, axis=0).tolist())


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _shapes(tree: Any) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(
        x if isinstance(x, str) else (np.shape(x), str(getattr(x, "dtype", type(x))))
        for x in leaves
    )
