"""Takes the fingerprints of the user's agents, methods and recorders in a sweep."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from jaxopts.sweeps.plan.experiment import Experiment
from jaxopts.sweeps.plan.groups import Group, blank_union
from jaxopts.sweeps.plan.inputs import Inputs
from jaxopts.sweeps.running.executors import in_a_new_process
from jaxopts.sweeps.spec.calls import Call, OwnCall
from jaxopts.sweeps.user_code import programs
from jaxopts.sweeps.user_code.own_code import OwnCode, copied_pytrees, own_code_of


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
    calls = [
        *{
            c.code_key: c for c in (*used, *experiment.spec.record) if isinstance(c, OwnCall)
        }.values()
    ]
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
    experiment = _with(experiment, code.fingerprints)
    computed = {}
    for number, identity, name, checksum in sorted(traced & again):
        key = experiment.program_key(experiment.configs[number], identity)
        computed[key] = {f"what {name} computes": checksum}
    code = dataclasses.replace(code, fingerprints=code.fingerprints | computed, pytrees=pytrees)
    return _with(experiment, computed), code


def _with(experiment: Experiment, fingerprints: Mapping[str, dict[str, str]]) -> Experiment:
    return dataclasses.replace(experiment, fingerprints={**experiment.fingerprints, **fingerprints})


def _programs(inputs: Inputs, group: Group) -> Iterator[tuple[int, Call, str]]:
    """Each call is traced once, since a group's configurations differ only in traced numbers."""
    experiment = inputs.experiment
    configs = {number: experiment.configs[number] for number in group.configs.tolist()}
    first, mdp = experiment.configs[group.configs[0]], group.world.dynamics
    problem = first.agent.result(), mdp, blank_union(group.world, group.sources)
    if isinstance(first.agent, OwnCall):
        program = programs.agent_checksum(*problem, resumes=first.transfer is not None)
        for number, config in configs.items():
            yield number, config.agent, programs.values_checksum([program, config.agent.result()])
    for call in experiment.spec.record:
        if isinstance(call, OwnCall):
            program = programs.recorder_checksum(call.result(), *problem)
            yield from ((number, call, program) for number in configs)
    for place, (call, source) in enumerate(zip(first.options.parts, group.sources, strict=True)):
        if (
            isinstance(call, OwnCall) and source.traits.one_set_per != "sweep"
        ):  # or its one set has a checksum
            program = programs.method_checksum(call, inputs.world_for(call, first))
            yield from ((n, config.options.parts[place], program) for n, config in configs.items())
