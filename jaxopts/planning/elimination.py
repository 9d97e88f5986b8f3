"""A policy's exact value, by eliminating one state after another (Grassmann et al. 1985).

What a choice leads to is one row of *outcomes*: the discounted chance of each next state, some
padding, and the five columns below. To eliminate a state is to put its row in place of the chance
of going there. Work starts at a row's first entry, so it is little where moves are local. Nothing
is subtracted, so a chain that can't end is told from one that rarely does.

That suits a CPU's kernel. XLA, and any derivative, gets the same from dense linear systems.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxopts.compiler.alone import one_run_at_a_time
from jaxopts.compiler.primitive import compiled, uses_kernels
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.policies import Policies, policies_of
from jaxopts.core.options.questions import form_of
from jaxopts.core.pytrees import take
from jaxopts.core.types import PyTree
from jaxopts.planning.dynamics import expected_reward, onward_chances, spread
from jaxopts.planning.option_model import LEAK, option_model, policy_values
from jaxopts.planning.ties import best_chances

T = TypeVar("T")

_ENDS, _ENDLESS_GAIN, _ENDLESS_LOSS, _GAIN, _LOSS = range(-5, 0)
"""The chance of no next state; whether rewards or costs may go on for ever; and their sums."""

_VECTOR = 16
_STATES_AT_ONCE, _SLOTS_AT_ONCE = 4, 16
"""What one pass over a row takes in."""


class OrderedChoices(NamedTuple):
    """A task's choices, with the states in an `order` [S] that suits elimination.

    Attributes:
        outcomes: [S, M, columns] those of each slot.
        first: [S] the first state that any of a state's slots leads to.
        start: [columns] the start distribution.
    """

    order: jax.Array
    outcomes: jax.Array
    first: jax.Array
    start: jax.Array
    discount: jax.Array


def choices_of(mdp: MDP, options: OptionSet) -> OrderedChoices:
    """States that many others lead to, such as the subgoals of options, come last."""

    def from_model(mdp: MDP, options: OptionSet) -> jax.Array:
        model = option_model(mdp, options)
        return _outcomes(model.transition, model.reward, mdp.discount)

    if form_of(options).nested:
        outcomes = from_model(mdp, options)
    else:
        outcomes = _on_a_cpu(_flat_outcomes, from_model, mdp, options)
    states, links = mdp.num_states, (outcomes != 0).any(axis=1)
    sources = links[:, :states].sum(axis=0, dtype=jnp.int32)
    order = jnp.argsort(sources > 2 * sources.sum() // states, stable=True)
    columns = jnp.arange(outcomes.shape[-1], dtype=order.dtype).at[:states].set(order)
    start = jnp.pad(mdp.start[order], (0, len(columns) - states))
    first = _first(links[order][:, columns])
    return OrderedChoices(order, outcomes[order][..., columns], first, start, mdp.discount)


def greedy_value(choices: OrderedChoices, q: jax.Array) -> jax.Array:
    """The mean value at the starts of the `best_chances` in q [S, M]; at γ = 1 maybe not finite."""

    def by_solving(choices: OrderedChoices, q: jax.Array) -> jax.Array:
        order, outcomes, _, start, discount = choices
        transition, start = outcomes[..., : len(q)], start[: len(q)]
        values = policy_values(_reward(outcomes), transition, best_chances(q[order]), discount)
        return (start * jnp.where(start > 0, values, 0)).sum()

    by_elimination = functools.partial(_kernel, _greedy_value)
    return _on_a_cpu(by_elimination, by_solving, choices, jax.lax.stop_gradient(q))


def _on_a_cpu(quick: Callable[..., T], plain: Callable[..., T], *arguments: PyTree) -> T:
    """The result of two equal functions, of which the `quick` one needs a CPU's kernel."""
    if not uses_kernels():
        return plain(*arguments)
    either = jax.custom_jvp(lambda *x: jax.lax.platform_dependent(*x, cpu=quick, default=plain))
    either.defjvp(functools.partial(jax.jvp, plain))
    return either(*arguments)


def _kernel(function: Callable[..., T], *arguments: PyTree) -> T:
    return compiled(functools.partial(one_run_at_a_time, function), *arguments)


def _outcomes(transition: jax.Array, reward: jax.Array, discount: jax.Array) -> jax.Array:
    ends, finite = 1 - transition.sum(axis=-1), jnp.isfinite(reward)
    ends = jnp.where((discount < 1) | (ends > LEAK), ends, 0)
    endless = [(~finite & ~(sign * reward < 0)).astype(ends.dtype) for sign in (1, -1)]
    gain = jnp.where(finite & (reward > 0), reward, 0)
    last = jnp.stack([ends, *endless, gain, gain - jnp.where(finite, reward, 0)], axis=-1)
    padding = jnp.zeros((*reward.shape, (_ENDS - len(reward)) % _VECTOR), ends.dtype)
    return jnp.concatenate([transition, padding, last], axis=-1)


def _reward(outcomes: jax.Array) -> jax.Array:
    gain = jnp.where(outcomes[..., _ENDLESS_GAIN] > 0, jnp.inf, outcomes[..., _GAIN])
    return gain - jnp.where(outcomes[..., _ENDLESS_LOSS] > 0, jnp.inf, outcomes[..., _LOSS])


def _greedy_value(choices: OrderedChoices, q: jax.Array) -> jax.Array:
    order, outcomes, first, start, _ = choices

    def row(state: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A pivot is scaled to a total chance of 1, so the best slots may each count in full.
        values = q[order[state]]
        best = (values == values.max()) & (values > -jnp.inf)
        return _weighted(outcomes, state, best.astype(outcomes.dtype)), first[state]

    return _reward(_passed_on(start, _first(start), _pivots(row, len(q), start), len(q)))


def _flat_outcomes(mdp: MDP, options: OptionSet) -> jax.Array:
    onward = spread(mdp.successors, mdp.discount * onward_chances(mdp))
    steps = _outcomes(onward, expected_reward(mdp), mdp.discount)
    outcomes = jnp.pad(steps, ((0, 0), (0, options.width), (0, 0)))
    if not (options.width and options.num_options):
        return outcomes
    policies = policies_of(mdp.available, options)
    return _kernel(_with_options, outcomes, jnp.tile(steps, (1, 1, 2)), policies, options.menu)


def _with_options(
    outcomes: jax.Array, steps: jax.Array, policies: Policies, menu: jax.Array
) -> jax.Array:
    """An option's rows have the columns of `steps` twice: for going on, and then for stopping."""
    (states, actions, _), columns, real = steps.shape, outcomes.shape[-1], steps.dtype

    def add_option(number: jax.Array, outcomes: jax.Array) -> jax.Array:
        policy = policies.of_option[number]
        picks, chances = policies.picks(policy)
        if policies.chances is None:
            chances = chances & (picks == jnp.arange(actions)[None])
        beta = jnp.pad(policies.beta[policy].astype(real), (0, columns - states), constant_values=1)
        shares, chances = jnp.concatenate([1 - beta, beta]), chances.astype(real)

        def row(state: jax.Array) -> tuple[jax.Array, jax.Array]:
            split = shares * _weighted(steps, state, chances[state])
            return split, _first(split)

        def add_start(state: jax.Array, outcomes: jax.Array) -> jax.Array:
            holds = menu[state] == number
            place = state, actions + holds.argmax()

            def written(outcomes: jax.Array) -> jax.Array:
                return outcomes.at[place].set(_passed_on(*row(state), pivots, states)[columns:])

            return _if(holds.any(), written, outcomes)

        pivots = _pivots(row, states, shares)
        return jax.lax.fori_loop(0, states, add_start, outcomes)

    return jax.lax.fori_loop(0, len(policies.of_option), add_option, outcomes)


def _pivots(
    row_of: Callable[[jax.Array], tuple[jax.Array, jax.Array]], states: int, like: jax.Array
) -> jax.Array:
    """For each state, the outcomes until its chain first comes to a later state, or ends."""
    columns = jnp.arange(len(like), dtype=jnp.int32)

    def add(state: jax.Array, pivots: jax.Array) -> jax.Array:
        row = jnp.where(columns > state, _passed_on(*row_of(state), pivots, state), 0)
        leaving = jnp.where(columns <= len(row) + _ENDS, row, 0).sum()
        trapped = leaving < jnp.finfo(row.dtype).tiny ** 0.5

        def stay(pivots: jax.Array) -> jax.Array:
            endless = (row[_ENDLESS_GAIN:_GAIN] + row[_GAIN:] > 0).astype(row.dtype)
            return pivots.at[state, _ENDS:_GAIN].set(jnp.pad(endless, (1, 0), constant_values=1))

        return _if(trapped, stay, pivots.at[state].set(row * jnp.where(trapped, 0, 1 / leaving)))

    empty = jnp.zeros((states + _STATES_AT_ONCE, len(like)), like.dtype)
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(states), add, empty)


def _passed_on(
    row: jax.Array, first: jax.Array, pivots: jax.Array, count: jax.Array | int
) -> jax.Array:
    """A row whose chances of the `count` states that have pivots so far are passed on."""

    def pass_on(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        state, row = carry
        for _ in range(_STATES_AT_ONCE):
            state, row = state + 1, row + take(row, state) * take(pivots, state)
        return state, row

    return jax.lax.while_loop(lambda carry: carry[0] < count, pass_on, (first, row))[1]


def _first(row: jax.Array) -> jax.Array:
    """Where a row's first entry is."""
    columns = jax.lax.broadcasted_iota(jnp.int32, row.shape, row.ndim - 1)
    return jnp.where(row.astype(bool), columns, row.shape[-1]).min(axis=-1)


def _weighted(outcomes: jax.Array, state: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum of a state's outcomes, with `weights` [M] for its slots."""
    size = min(len(weights), _SLOTS_AT_ONCE)
    weights = jnp.pad(weights, (0, -len(weights) % size))

    def add(block: jax.Array, row: jax.Array) -> jax.Array:
        for slot in (block * size + number for number in range(size)):
            row += weights[slot] * outcomes.at[state, slot].get(mode="clip")
        return row

    return jax.lax.fori_loop(0, len(weights) // size, add, jnp.zeros_like(outcomes[0, 0]))


def _if(wanted: jax.Array, change: Callable[[T], T], table: T) -> T:
    """A loop of one turn or none changes a table in place, where a `cond` would copy it."""
    return jax.lax.fori_loop(0, wanted.astype(jnp.int32), lambda _, table: change(table), table)
