"""Takes many steps of a run: the loop that the compiler turns into a kernel."""

import dataclasses
from typing import Any, TypeVar

import jax

from jaxopts.engine.agent import plans
from jaxopts.engine.step import Luck, RunState, Simulator, first_state
from jaxopts.compiler.primitive import Backend
from jaxopts.core.lockstep import in_any_run, where_needed
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import selected, unfoldable

_CPU_BLOCK, _BLOCK = 16, 64
"""The steps between chances to plan. XLA on a GPU plans for all runs at once, so waits longer."""

Score = TypeVar("Score")
_Carry = tuple[RunState, Luck, Any]


def prepared(
    words: jax.Array,
    mdp: MDP,
    agent: Any,
    options: OptionSet,
    limit: jax.Array | None = None,
    backend: Backend = "auto",
) -> tuple[Simulator, RunState]:
    """A run's tables, and its state before the first step."""
    mdp, options = unfoldable((mdp, options))
    simulator = Simulator.of(words, mdp, agent, options, limit, backend)
    return simulator, first_state(simulator, mdp, options, backend)


def advance(
    simulator: Simulator,
    run: RunState,
    score: Score,
    steps: jax.Array | int,
    episodes: jax.Array | None = None,
) -> tuple[RunState, Score]:
    """Takes `steps` steps, and hands the experience of each to `score.add`.

    It stops early if `score.episodes` reaches `episodes`. The runs of a planning agent go in
    lock-step: one that needs a plan idles, with its own clock stopped, until the end of a block.
    So its trajectory is that of a run that plans at once.
    """
    agent: Any = simulator.agent
    end = run.step + steps

    def goes_on(carry: _Carry) -> jax.Array:
        run, _, score = carry
        return (
            run.step < end if episodes is None else (run.step < end) & (score.episodes < episodes)
        )

    def step(_: Any, carry: _Carry) -> _Carry:
        run, luck, score = carry
        awake = goes_on(carry) & ~agent.needs_plan(run.memory) if plans(agent) else True
        run, experience = simulator.step(run, luck, awake)
        # Drawn a step ahead, the random numbers don't hold up the look-ups that need them.
        return run, simulator.luck(run.step), selected(awake, score.add(experience), score)

    def block(carry: _Carry) -> _Carry:
        run, luck, score = jax.lax.fori_loop(0, length, step, carry)
        needed = agent.needs_plan(run.memory)
        memory = where_needed(type(agent).plan, needed, agent, run.memory)
        return dataclasses.replace(run, memory=memory), luck, score

    def unfinished(carry: _Carry) -> jax.Array:
        return in_any_run(goes_on(carry) | agent.needs_plan(carry[0].memory))

    first = run, simulator.luck(run.step), score
    if plans(agent):
        length = jax.lax.platform_dependent(cpu=lambda: _CPU_BLOCK, default=lambda: _BLOCK)
        run, _, score = jax.lax.while_loop(unfinished, block, first)
    elif episodes is not None:
        run, _, score = jax.lax.while_loop(goes_on, lambda carry: step(None, carry), first)
    else:
        run, _, score = jax.lax.fori_loop(0, steps, step, first)
    return run, score
