"""Checks the agents and methods of a sweep, before any work starts."""

from collections.abc import Sequence

import jax

from jaxopts.compiler.primitive import Backend
from jaxopts.core.checks import naming
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import shapes_of
from jaxopts.core.types import PyTree
from jaxopts.domains.domain import Domain
from jaxopts.engine.agent import Agent
from jaxopts.engine.learn import learn
from jaxopts.engine.recorder import Recorder
from jaxopts.sweeps.errors import calling_users_code
from jaxopts.sweeps.spec.calls import Call, OwnCall
from jaxopts.sweeps.spec.schedules import NamedSchedule, check_rate
from jaxopts.sweeps.user_code.conformance import check_agent


def agent_shapes(calls: Sequence[Call], steps: int) -> dict[str, str]:
    """Text that is equal for agents that one compilation serves, by their identities."""
    shapes, checked = {}, set[object]()
    for identity, call in {call.identity: call for call in calls}.items():
        with naming(f"[agent] {call.label}"):
            agent = call.result()
            # JAX can take the structures of two users' classes for the same.
            shapes[identity] = repr((id(type(agent)), shapes_of(agent)))
            if isinstance(call, OwnCall) and shapes[identity] not in checked:
                check_agent(agent)
            for name, value in call.arguments.items():
                if (
                    isinstance(value, NamedSchedule)
                    and not isinstance(call, OwnCall)
                    and value not in checked
                ):
                    check_rate(name, value, steps)
                    checked.add(value)
        checked.add(shapes[identity])
    return shapes


def check_compiles(
    agent: Agent, mdp: MDP, options: OptionSet, backend: Backend, record: Sequence[Recorder]
) -> None:
    """Gives the warning or the error for a user's agent or recorder that can't be compiled."""

    def total(agent: Agent, mdp: MDP, options: OptionSet) -> PyTree:
        key = jax.random.key(0)
        run = learn(key, mdp, agent, options, steps=1, points=1, backend=backend, record=record)
        return run.total_reward, run.records

    with calling_users_code("running it on this domain"):
        traced = jax.jit(total).trace(agent, mdp, options)
    if backend != "xla":
        traced.lower()


def check_varying(calls: Sequence[Call], world: Domain) -> None:
    """A built-in method can't check a traced number, so it is shown the extremes of each."""

    def trace(call: Call) -> None:
        jax.eval_shape(lambda key: call.function(key, world, **call.keywords), jax.random.key(0))

    for name in () if isinstance(calls[0], OwnCall) else calls[0].traits.varying:
        by_value = {call.arguments[name]: call for call in calls}
        for value in {min(by_value), max(by_value)}:
            trace(by_value[value])
