"""Takes the fingerprints of the user's agents, methods and recorders in a sweep.

They cover the programs that JAX traces, which hold every value that the code read on the way.
"""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.types import Key, PyTree
from jaxopts.domains.domain import Domain
from jaxopts.engine.agent import Agent, learner_in, with_room
from jaxopts.engine.experience import Experience, Setting, setting_of
from jaxopts.engine.log import Log
from jaxopts.engine.problem import problem_of
from jaxopts.engine.recorder import Recorder
from jaxopts.engine.state import RunState, with_greedy_choices
from jaxopts.engine.step import prepared
from jaxopts.sweeps.plan.experiment import Experiment
from jaxopts.sweeps.plan.groups import Group, blank_union
from jaxopts.sweeps.plan.inputs import Inputs
from jaxopts.sweeps.running.executors import in_a_new_process
from jaxopts.sweeps.spec.calls import Call, OwnCall
from jaxopts.sweeps.user_code.own_code import OwnCode, copied_pytrees, own_code_of, set_checksum

_SETS = 3


class _Program(NamedTuple):
    """The checksum of what one of the user's calls computes in a configuration."""

    config: int
    identity: str
    name: str
    checksum: str


def with_own_code(
    inputs: Inputs, groups: Sequence[Group], paths: Sequence[str]
) -> tuple[Experiment, OwnCode]:
    """Adds the fingerprints on which two new processes agree. Those see the code as workers do."""
    experiment = inputs.experiment
    used = [call for config in experiment.configs for call in config.own_calls]
    used += [call for call in experiment.spec.record if isinstance(call, OwnCall)]
    calls = [*{call.code_key: call for call in used}.values()]
    if not calls:
        return experiment, OwnCode()
    pytrees = copied_pytrees(calls)

    def examine() -> tuple[OwnCode, set[_Program]]:
        OwnCode(pytrees=pytrees).install()
        code = own_code_of(calls)  # before it has run, which may change its globals
        with jax.enable_x64(False):
            found = [each for group in groups for each in _programs(inputs, group)]
        return code, {_Program(n, call.identity, call.name, own) for n, call, own in found}

    anew = functools.partial(in_a_new_process, examine, paths, JAX_PLATFORMS="cpu")
    with ThreadPoolExecutor() as threads:
        (code, traced), (other, again) = threads.map(lambda _: anew(), range(2))
    code = code.shared_with(other)
    known = experiment.fingerprints | code.fingerprints
    experiment = dataclasses.replace(experiment, fingerprints=known)
    computed = {}
    for number, identity, name, checksum in sorted(traced & again):
        key = experiment.program_key(experiment.configs[number], identity)
        computed[key] = {f"what {name} computes": checksum}
    code = dataclasses.replace(code, fingerprints=code.fingerprints | computed, pytrees=pytrees)
    return dataclasses.replace(experiment, fingerprints=known | computed), code


def _programs(inputs: Inputs, group: Group) -> Iterator[tuple[int, Call, str]]:
    """Each call is traced once, since a group's configurations differ only in traced numbers."""
    experiment = inputs.experiment
    configs = {number: experiment.configs[number] for number in group.configs.tolist()}
    first, mdp = experiment.configs[group.configs[0]], group.world.dynamics
    problem = first.agent.result(), mdp, blank_union(group.world, group.sources)
    if isinstance(first.agent, OwnCall):
        program = _agent_checksum(*problem, resumes=first.transfer is not None)
        for number, config in configs.items():
            yield number, config.agent, _values_checksum([program, config.agent.result()])
    for call in experiment.spec.record:
        if isinstance(call, OwnCall):
            program = _recorder_checksum(call.result(), *problem)
            yield from ((number, call, program) for number in configs)
    for place, (call, source) in enumerate(zip(first.options.parts, group.sources, strict=True)):
        # A method with one set for the sweep has that set's checksum already.
        if isinstance(call, OwnCall) and source.traits.one_set_per != "sweep":
            program = _method_checksum(call, inputs.world_for(call, first))
            yield from ((n, config.options.parts[place], program) for n, config in configs.items())


def _program_checksum(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    """That of a function's operations and constants, for arguments of these shapes."""
    return _values_checksum(jax.make_jaxpr(function)(*arguments))


def _values_checksum(tree: PyTree) -> str:
    """That of a pytree's leaves."""
    digest = hashlib.sha256()
    for piece in _pieces(tree):
        digest.update(piece + b"\n")
    return digest.hexdigest()[:12]


def _agent_checksum(agent: Agent, mdp: MDP, options: OptionSet, resumes: bool) -> str:
    """That of an agent's own methods, without the run loop around them."""

    def methods(agent: Agent, setting: Setting, run: RunState, step: Experience) -> PyTree:
        learner, memory = learner_in(setting, agent), run.memory
        new_task = dataclasses.replace(setting, new_task=True)
        return [
            learner.init(setting),
            learner.choose(memory, step.state, step.draws, step.step),
            learner.update(memory, step),
            learner.interrupts(memory, step.state, step.slot, step.next_state),
            learner.needs_plan(memory),
            learner.plan(memory),
            learner.greedy_ranking(memory),
            learner.steer_option(memory, step.slot, step.state) if learner.room else None,
            learner.resume(memory, new_task) if resumes else None,
        ]

    return _program_checksum(methods, agent, *jax.eval_shape(_first_step, agent, mdp, options)[1:])


def _recorder_checksum(recorder: Recorder, agent: Agent, mdp: MDP, options: OptionSet) -> str:
    """That of a recorder's methods and fields."""

    def methods(mdp: MDP, options: OptionSet, run: RunState, step: Experience) -> PyTree:
        log = Log.begin(jnp.zeros(2, np.uint32), mdp, options, [recorder])
        log = log.add(step).resumed(mdp, options)
        return log.kept, log.at_point(run), log.result(run)

    options, _, run, step = jax.eval_shape(_first_step, agent, mdp, options)
    return _program_checksum(methods, mdp, options, run, step)


def _method_checksum(call: Call, world: Domain) -> str:
    """That of a discovery method's program, or of a few of its sets if it can't be traced."""
    keywords, world = call.keywords, jax.device_put(world)
    if not call.traits.traced:
        sets = (call.function(jax.random.key(n), world, **keywords) for n in range(1, _SETS + 1))
        return _values_checksum([*map(set_checksum, sets)])
    varying = {name: keywords[name] for name in call.traits.varying if name in keywords}

    def method(key: Key, varying: dict[str, jax.Array]) -> OptionSet:
        return call.function(key, world, **keywords | varying)

    return _program_checksum(method, jax.random.key(0), varying)


def _first_step(
    agent: Agent, mdp: MDP, options: OptionSet
) -> tuple[OptionSet, Setting, RunState, Experience]:
    options = with_room(agent, mdp, options)
    simulator, run = prepared(jnp.zeros(2, np.uint32), problem_of(mdp, options), agent)
    run, step = simulator.step(run, simulator.draw(run.step))
    return options, setting_of(mdp, options), with_greedy_choices(run, simulator.learner), step


def _pieces(tree: PyTree) -> Iterator[bytes]:
    """A printed jaxpr would leave out the values of its arrays."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, core.ClosedJaxpr):
            yield from _pieces([leaf.consts, *_operations(leaf.jaxpr)])
        elif isinstance(leaf, core.Jaxpr):
            yield from _pieces([*_operations(leaf)])
        elif isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            yield from _pieces(jax.random.key_data(leaf))
        elif hasattr(leaf, "__array__") and not isinstance(leaf, type):
            yield repr(np.shape(leaf)).encode() + np.asarray(leaf).tobytes()
        elif not callable(leaf):  # such as a rule for derivatives, which no run uses
            yield re.sub(r" at 0x\w+", "", repr(leaf)).encode()


def _operations(jaxpr: core.Jaxpr) -> Iterator[object]:
    """Each primitive with its parameters and inputs. Variables are numbered in order."""
    numbers = {name: (0, n) for n, name in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def operands(atoms: Sequence[core.Var | core.Literal]) -> list[object]:
        return [a.val if isinstance(a, core.Literal) else f"v{numbers[a]}" for a in atoms]

    for number, equation in enumerate(jaxpr.eqns, 1):
        yield equation.primitive.name, dict(equation.params), operands(equation.invars)
        numbers |= {name: (number, n) for n, name in enumerate(equation.outvars)}
    yield operands(jaxpr.outvars)
