"""Checksums of the programs that JAX traces from a user's code.

A program holds every value that the code read on the way, from a file or from anywhere else.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.types import Key, PyTree
from jaxopts.domains.domain import Domain
from jaxopts.engine.agent import Agent, Learner, with_room
from jaxopts.engine.experience import Experience, Setting, setting_of
from jaxopts.engine.log import Log
from jaxopts.engine.recorder import Recorder
from jaxopts.engine.state import RunState, with_greedy_choices
from jaxopts.engine.step import prepared
from jaxopts.sweeps.spec.calls import Call
from jaxopts.sweeps.user_code.own_code import set_checksum

_SETS = 3


def _program_checksum(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    """That of a function's operations and constants, for arguments of these shapes."""
    return values_checksum(jax.make_jaxpr(function)(*arguments))


def values_checksum(tree: PyTree) -> str:
    """That of a pytree's leaves."""
    digest = hashlib.sha256()
    for piece in _pieces(tree):
        digest.update(piece + b"\n")
    return digest.hexdigest()[:12]


def agent_checksum(agent: Agent, mdp: MDP, options: OptionSet, resumes: bool) -> str:
    """That of an agent's own methods, without the run loop around them."""

    def methods(agent: Agent, setting: Setting, run: RunState, step: Experience) -> PyTree:
        learner, memory = Learner(Learner(agent).with_setting(setting)), run.memory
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


def recorder_checksum(recorder: Recorder, agent: Agent, mdp: MDP, options: OptionSet) -> str:
    """That of a recorder's methods and fields."""

    def methods(mdp: MDP, options: OptionSet, run: RunState, step: Experience) -> PyTree:
        log = Log.begin(jnp.zeros(2, np.uint32), mdp, options, [recorder])
        log = log.add(step).resumed(mdp, options)
        return log.kept, log.at_point(run), log.result(run)

    options, _, run, step = jax.eval_shape(_first_step, agent, mdp, options)
    return _program_checksum(methods, mdp, options, run, step)


def method_checksum(call: Call, world: Domain) -> str:
    """That of a discovery method's program, or of a few of its sets if it can't be traced."""
    keywords, world = call.keywords, jax.device_put(world)
    if not call.traits.traced:
        sets = (call.function(jax.random.key(n), world, **keywords) for n in range(1, _SETS + 1))
        return values_checksum([*map(set_checksum, sets)])
    varying = {name: keywords[name] for name in call.traits.varying if name in keywords}

    def method(key: Key, varying: dict[str, jax.Array]) -> OptionSet:
        return call.function(key, world, **keywords | varying)

    return _program_checksum(method, jax.random.key(0), varying)


def _first_step(
    agent: Agent, mdp: MDP, options: OptionSet
) -> tuple[OptionSet, Setting, RunState, Experience]:
    options = with_room(agent, mdp, options)
    simulator, run = prepared(jnp.zeros(2, np.uint32), mdp, agent, options)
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
