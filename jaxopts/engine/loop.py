"""Takes many steps of a run: the loop that the compiler turns into a kernel."""

import dataclasses
from typing import Protocol, Self, TypeVar

import jax

from jaxopts.core.lockstep import in_any_run, where_needed
from jaxopts.core.pytrees import selected
from jaxopts.core.types import Count, Flag
from jaxopts.engine.experience import Experience
from jaxopts.engine.state import RunState
from jaxopts.engine.step import RandomDraws, Simulator

_CPU_BLOCK, _BLOCK = 16, 64
"""The steps between chances to plan. XLA on a GPU plans for all runs at once, so waits longer."""


class Score(Protocol):
    """A pytree that sums up a run's steps."""

    def add(self, experience: Experience) -> Self:
        """The score after one more step."""


S = TypeVar("S", bound=Score)


def advance(
    simulator: Simulator, run: RunState, score: S, steps: Count, episodes: jax.Array | None = None
) -> tuple[RunState, S]:
    """Takes `steps` steps, and hands the experience of each to `score.add`.

    It stops early if `score.episodes` reaches `episodes`. The runs of a planning agent go in
    lock-step: one that needs a plan idles, with its own clock stopped, until the end of a block.
    So its trajectory is that of a run that plans at once.
    """
    learner, end = simulator.learner, run.step + steps

    def goes_on(carry: tuple) -> jax.Array:
        run, _, score = carry
        if episodes is None:
            return run.step < end
        return (run.step < end) & (score.episodes < episodes)

    def step(_: Count, carry: tuple) -> tuple[RunState, RandomDraws, S]:
        run, numbers, score = carry
        awake: Flag = goes_on(carry) & ~learner.needs_plan(run.memory) if learner.plans else True
        run, experience = simulator.step(run, numbers, awake)
        # Drawn a step ahead, the random numbers don't hold up the look-ups that need them.
        return run, simulator.draw(run.step), selected(awake, score.add(experience), score)

    def block(carry: tuple) -> tuple[RunState, RandomDraws, S]:
        run, numbers, score = jax.lax.fori_loop(0, length, step, carry)
        needed = learner.needs_plan(run.memory)
        memory = where_needed(lambda each, x: each.plan(x), needed, learner, run.memory)
        return dataclasses.replace(run, memory=memory), numbers, score

    def unfinished(carry: tuple) -> jax.Array:
        return in_any_run(goes_on(carry) | learner.needs_plan(carry[0].memory))

    first = run, simulator.draw(run.step), score
    if learner.plans:
        length = jax.lax.platform_dependent(cpu=lambda: _CPU_BLOCK, default=lambda: _BLOCK)
        run, _, score = jax.lax.while_loop(unfinished, block, first)
    elif episodes is not None:
        run, _, score = jax.lax.while_loop(goes_on, lambda carry: step(0, carry), first)
    else:
        run, _, score = jax.lax.fori_loop(0, steps, step, first)
    return run, score
