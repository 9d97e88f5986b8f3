"""One primitive step of a run. Running options are carried state, not loops of their own."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.engine.agent import Experience, Setting, Span, Step, table_of
from jaxopts.engine.origin import Origin, note_origin
from jaxopts.engine.own_options import check_own_options, own_action, own_ending, room_of
from jaxopts.engine.repertoire import Repertoire
from jaxopts.compiler.primitive import Backend, compiled
from jaxopts.core import streams
from jaxopts.core.environment import Environment
from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY, OptionSet, slot_table
from jaxopts.core.pytrees import selected
from jaxopts.core.starts import Starts
from jaxopts.core.streams import open_uniform, threefry, uniform


class Luck(NamedTuple):
    """The random numbers of one step.

    Attributes:
        draws: [2] the agent's.
        outcome: the word that draws the action's outcome.
        noise: the reward's.
        levels: for each level of options, the words of its first pick and of its next.
    """

    draws: jax.Array
    outcome: jax.Array
    noise: jax.Array | float
    levels: list[tuple[Any, jax.Array]]


class Choice(NamedTuple):
    """A choice or a callee: its pick (EMPTY unless it is under way), and its record so far."""

    pick: jax.Array
    state: jax.Array
    slot: jax.Array
    row: jax.Array
    duration: jax.Array
    reward: jax.Array
    discount: jax.Array

    def begun(self, pick: jax.Array, state: jax.Array, slot: jax.Array, row: jax.Array) -> "Choice":
        """A new one in its place."""
        zero = jnp.zeros_like(self.reward)
        return Choice(pick, state, slot, row, jnp.int32(0), zero, zero + 1)

    def dropped(self) -> "Choice":
        """The same, no longer under way."""
        return self._replace(pick=jnp.int32(EMPTY))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class RunState:
    """All that a run needs to go on.

    Attributes:
        memory: what the agent has learnt.
        position: [] the state that it is in.
        step: [] the number of primitive steps it has taken.
    """

    memory: Any
    position: jax.Array
    step: jax.Array
    _episode_step: jax.Array
    _stack: tuple[Choice, ...]  # the agent's choice, its callee, that one's callee, and so on
    _origin: Origin | None = None  # which the loop has no use for

    def __post_init__(self) -> None:
        if isinstance(self._origin, Origin):
            note_origin(self.memory, self._origin)

    @property
    def q(self) -> jax.Array:
        """[S, M] the learnt values, with −inf in unavailable slots."""
        return table_of(self.memory)


def setting_of(mdp: MDP, options: OptionSet) -> Setting:
    """What an agent is told of a problem."""
    zero = jnp.zeros((), mdp.discount.dtype)
    possible = mdp.available[..., None] & (mdp.probabilities > 0)
    largest = jnp.where(possible, mdp.rewards, -jnp.inf).max()
    return Setting(
        q=jnp.where(slot_table(mdp, options)[0] == EMPTY, -jnp.inf, zero),
        discount=mdp.discount,
        max_reward=jnp.where(possible.any(), largest, zero),
        available=mdp.available,
        options=options,
        outcomes=mdp.successors.shape[-1],
    )


def first_state(simulator: "Simulator", mdp: MDP, options: OptionSet, backend: Backend) -> RunState:
    """The state before the first step."""
    zero, real = jnp.int32(0), jnp.zeros((), mdp.discount.dtype)
    memory = simulator.agent.init(setting_of(mdp, options))
    check_own_options(simulator.agent, memory)
    return RunState(
        memory=memory,
        position=simulator.new_start(zero, backend),
        step=zero,
        _episode_step=zero,
        _stack=(Choice(zero, zero, zero, zero, zero, real, real).dropped(),)
        * options._tables.depth,
    )


class Simulator(NamedTuple):
    """All that the steps of one run read, which is built once, before its loop.

    Attributes:
        words: [2] the run's key.
        available: [S, A] the MDP's actions, if the agent has options of its own; or else None.
        deadline: the step count at which an episode is cut off, however young it is; or None.
    """

    words: jax.Array
    agent: Any
    environment: Environment
    repertoire: Repertoire
    available: jax.Array | None
    discount: jax.Array
    reward_noise: jax.Array | None
    episode_limit: jax.Array | None
    deadline: jax.Array | None = None

    @classmethod
    def of(
        cls,
        words: jax.Array,
        mdp: MDP,
        agent: Any,
        options: OptionSet,
        episode_limit: jax.Array | None,
        backend: Backend,
    ) -> "Simulator":
        """Builds the tables."""
        return cls(
            words=words,
            agent=agent,
            environment=Environment.of(mdp, backend),
            repertoire=Repertoire.of(mdp, options),
            available=mdp.available if room_of(agent) else None,
            discount=mdp.discount,
            reward_noise=mdp.reward_noise,
            episode_limit=episode_limit,
        )

    def new_start(self, step: jax.Array, backend: Backend) -> jax.Array:
        """The state in which a call begins an episode."""

        def draw(starts: Starts, words: jax.Array, step: jax.Array) -> jax.Array:
            return starts.draw(threefry(words, step, streams.FIRST_STATE)[0])

        return compiled(draw, backend, self.environment.starts, self.words, step)

    def luck(self, step: jax.Array) -> Luck:
        """The random numbers of a step."""
        draws = jnp.stack([uniform(word) for word in threefry(self.words, step, streams.CHOICE)])
        outcome, ending = threefry(self.words, step, streams.WORLD)
        levels = [
            threefry(self.words, step, streams.LEVELS + n) for n in range(self.repertoire.depth)
        ]
        picks_at_random = self.repertoire.chances is not None or room_of(self.agent)
        first = levels[0][0] if picks_at_random else None
        return Luck(draws, outcome, self._noise(step), [(first, ending), *levels[1:]])

    def step(self, run: RunState, luck: Luck, awake: Any = True) -> tuple[RunState, Experience]:
        """Chooses if no option is running, acts, and lets the agent learn.

        A run that is not `awake` stays as it is, and its clock stops.
        """
        stack, action = self._descend(run, luck)
        acting, action = (action != EMPTY) & awake, jnp.maximum(action, 0)
        arrival, reward, terminated = self.environment.step(run.position, action, luck.outcome)
        arrival, terminated = jnp.where(acting, arrival, run.position), terminated & acting
        reward = jnp.where(acting, reward + luck.noise, 0)
        tick = jnp.asarray(awake, jnp.int32)
        ended, episode_step = terminated, run._episode_step
        if self.deadline is not None:
            ended |= (run.step + 1 == self.deadline) & awake
        if self.episode_limit is not None:
            ended |= (episode_step + 1 >= self.episode_limit) & awake
            episode_step = jnp.where(ended, 0, episode_step + tick)

        last = Step(run.position, action, reward, jnp.where(terminated, 0, self.discount))
        stack, spans = self._ascend(run.memory, stack, last, arrival, acting, terminated, luck)
        goes_on = acting & ~ended & ~self._interrupted(run.memory, stack, arrival)
        stack = [each._replace(pick=jnp.where(goes_on, each.pick, EMPTY)) for each in stack]
        choice = stack[0]
        experience = Experience(
            state=choice.state,
            slot=choice.slot,
            duration=jnp.where(acting, choice.duration, 0),
            reward=choice.reward,
            discount=spans[-1].discount,
            next_state=arrival,
            finished=acting & (choice.pick == EMPTY),
            terminated=terminated,
            episode_ended=ended,
            step=run.step,
            last=last,
            draws=luck.draws,
            spans=spans,
        )
        # One draw serves both endings: β doesn't matter where a new episode starts.
        start = self.environment.starts.draw(luck.levels[0][1], ended)
        after = RunState(
            memory=self.agent.update(run.memory, experience),
            position=jnp.where(ended, start, arrival),
            step=run.step + tick,
            _episode_step=episode_step,
            _stack=selected(awake, (*stack,), run._stack),
        )
        return after, experience

    def _descend(self, run: RunState, luck: Luck) -> tuple[list[Choice], jax.Array]:
        """Begins what is not under way, from the agent's choice down to an action, or EMPTY."""
        state, choice, bits = run.position, run._stack[0], luck.levels[0][0]
        slot = jnp.asarray(self.agent.choose(run.memory, state, luck.draws, run.step), jnp.int32)
        row, pick = self.repertoire.begin(state, slot, bits)
        choice = selected(choice.pick == EMPTY, choice.begun(pick, state, slot, row), choice)
        if room_of(self.agent):  # its options act as they are now, not as they were on arriving
            is_own, pick = self._own(own_action, run.memory, choice.slot, state, bits)
            choice = choice._replace(pick=jnp.where(is_own, pick, choice.pick))
        stack, action = [choice], choice.pick
        for callee, (bits, _) in zip(run._stack[1:], luck.levels[1:], strict=True):
            calls = action >= self.repertoire.actions
            row = jnp.maximum(action - self.repertoire.actions, 0)
            slot, pick = self.repertoire.call(row, state, bits)
            begins = calls & (callee.pick == EMPTY)
            stack.append(selected(begins, callee.begun(pick, state, slot, row), callee))
            action = jnp.where(calls, stack[-1].pick, action)
        return stack, action

    def _ascend(
        self,
        memory: Any,
        stack: list[Choice],
        last: Step,
        arrival: jax.Array,
        acting: jax.Array,
        terminated: jax.Array,
        luck: Luck,
    ) -> tuple[list[Choice], tuple[Span, ...]]:
        """Adds a step to every level. From the innermost out, each that is free ends or picks."""
        after, spans, actions = list[Choice](), list[Span](), self.repertoire.actions
        for each, (_, bits) in reversed([*zip(stack, luck.levels, strict=True)]):
            running, pick = (
                acting & (each.pick != EMPTY),
                self.repertoire.onward(each.row, arrival, bits),
            )
            if each is stack[0]:
                running &= each.slot >= actions
            if each is stack[0] and room_of(self.agent):
                is_own, ends = self._own(own_ending, memory, each.slot, arrival, bits)
                pick = jnp.where(is_own, jnp.where(ends, EMPTY, each.pick), pick)
            if after:  # a caller waits for its callee
                pick = jnp.where(after[-1].pick == EMPTY, pick, each.pick)
            each = each._replace(
                pick=jnp.where(running, pick, EMPTY),
                duration=each.duration + 1,
                reward=each.reward + each.discount * last.reward,
                discount=each.discount * self.discount,
            )
            finished = running & (terminated | (each.pick == EMPTY))
            scores = each.reward, jnp.where(terminated, 0, each.discount)
            spans.append(
                Span(each.state, each.slot, actions + each.row, *scores, running, finished)
            )
            after.append(each)
        return after[::-1], (*spans,)

    def _own(self, ask: Any, memory: Any, slot: jax.Array, state: jax.Array, bits: Any) -> Any:
        """Whether a slot is that of one of the agent's own options, and that option's answer."""
        assert self.available is not None
        option = slot - (self.repertoire.slots.shape[1] - room_of(self.agent))
        return option >= 0, ask(
            self.agent, memory, (option.clip(0), state), self.available[state], bits
        )

    def _interrupted(self, memory: Any, stack: list[Choice], arrival: jax.Array) -> jax.Array:
        """Whether the agent ends its option, which it can't while that has a callee."""
        if not (hasattr(self.agent, "interrupts") and self.repertoire.policy.size):
            return jnp.bool_(False)
        wanted = jnp.asarray(self.agent.interrupts(memory, stack[0].state, stack[0].slot, arrival))
        return wanted & (stack[1].pick == EMPTY) if stack[1:] else wanted

    def _noise(self, step: jax.Array) -> jax.Array | float:
        if self.reward_noise is None:
            return 0.0
        bits = threefry(self.words, step, streams.NOISE)[0]
        normal = 2**0.5 * jax.lax.erf_inv(2 * open_uniform(bits) - 1)
        return self.reward_noise * normal.astype(self.reward_noise.dtype)
