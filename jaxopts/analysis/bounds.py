"""The bounds of *PAC-inspired Option Discovery in Lifelong RL* (Brunskill and Li 2014).

Where the paper writes O, Õ or Ω, the constant is 1 and hidden logarithms are left out.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.checks import check_count, check_positive, check_scalar, check_shape
from jaxopts.core.mdp import MDP, with_own_tables
from jaxopts.core.options import OptionSet
from jaxopts.core.options.building import on_two_copies
from jaxopts.core.options.policies import offered_slots
from jaxopts.core.options.questions import fit_options
from jaxopts.core.pytrees import is_traced, unchecked_replace
from jaxopts.planning.cost import option_cost, primitive_cost
from jaxopts.planning.endings import walks
from jaxopts.planning.option_model import OptionModel, option_model


def pair_bound(mdp: MDP, options: OptionSet | None = None) -> jax.Array:
    """Theorem 2 as the experiment uses it: a sum over the available pairs of state and choice.

    A choice that always takes one step adds 1 / (1 − γ)³. Another adds (1 / (1 − γ) + L) /
    (1 − γ̄)², with its own L = E[τ] and γ̄ = E[γ^τ], which is inf if it may never end.
    """
    available, duration, effective = _spans(mdp, options)
    longer = option_cost(mdp.discount, duration, effective)
    costs = jnp.where(duration > 1 + 1e-6, longer, primitive_cost(mdp.discount))
    return jnp.where(available, costs, 0).sum()


def waiting_bound(
    mdp: MDP, options: OptionSet | None = None, *, delta: float, concentration: ArrayLike
) -> jax.Array:
    """Lemma 1: with probability 1 − δ, a choice takes at most L + ln(2/δ) / √C steps.

    L is the largest E[τ] on offer. The `concentration` C must be such that
    P(|τ − E[τ]| ≥ λ) ≤ 2 exp(−Cλ²) for every choice; it is inf if the durations are certain.
    """
    check_positive("delta", delta, 1)
    return _waiting(mdp, options, concentration, jnp.log(2 / delta))


def generic_bound(
    mdp: MDP,
    options: OptionSet | None = None,
    *,
    surprises: ArrayLike,
    epsilon: ArrayLike,
    delta: float,
    concentration: ArrayLike = math.inf,
    max_value: ArrayLike | None = None,
) -> jax.Array:
    """Theorem 1: the sample complexity of any greedy agent that is optimistic and accurate.

    It is V_max/ε · (ζ + ln(1/δ)) · (ln(1/(ε(1 − γ))) / (1 − γ) + L + ln(V_max ζ/(εδ(1 − γ))) / √C),
    in which no logarithm counts for less than 0. ζ, the `surprises`, bounds the steps at which Q
    changes or an unknown pair is tried: for R-max, c times the pairs. The rest is as in
    `waiting_bound` and `r_max_bound`.
    """
    check_scalar("surprises", surprises, 0)
    check_positive("epsilon", epsilon)
    check_positive("delta", delta, 1)
    largest, fineness = _max_value(mdp, max_value), 1 / (epsilon * (1 - mdp.discount))
    surprises = jnp.asarray(surprises, largest.dtype)
    rarity = jnp.log(jnp.maximum(largest * surprises * fineness / delta, 1))
    horizon = jnp.log(jnp.maximum(fineness, 1)) / (1 - mdp.discount)
    waiting = _waiting(mdp, options, concentration, rarity)
    return largest / epsilon * (surprises - jnp.log(delta)) * (horizon + waiting)


def r_max_bound(
    mdp: MDP,
    options: OptionSet | None = None,
    *,
    epsilon: ArrayLike,
    concentration: ArrayLike = math.inf,
    max_value: ArrayLike | None = None,
) -> jax.Array:
    """Equation 1: V_max³/ε³ · Σ N_sa / (1 − γ̄_s)² · (1 / (1 − γ) + L + 1/√C).

    N_sa counts a pair's end states, γ̄_s is the largest E[γ^τ] among a state's choices, and L is the
    largest E[τ] of all. Outcomes that end the episode count like any other.

    Args:
        mdp: the task.
        options: the options on offer, or None for the primitive actions alone.
        epsilon: the accuracy ε.
        concentration: C, the sub-Gaussian parameter of the durations; inf if they are certain.
        max_value: V_max; by default the size of the largest mean reward, over 1 − γ.
    """
    check_positive("epsilon", epsilon)
    check_positive("concentration", concentration)
    available, duration, effective = _spans(mdp, options)
    ends = jnp.where(available, jnp.maximum(_end_states(mdp, options), 1), 0)
    effective = jnp.where(available, effective, 0).max(axis=-1, keepdims=True)
    waiting = 1 / (1 - mdp.discount) + duration.max() + 1 / jnp.sqrt(concentration)
    return (
        (_max_value(mdp, max_value) / epsilon) ** 3 * (ends / (1 - effective) ** 2).sum() * waiting
    )


def simulation_bound(first: OptionModel, second: OptionModel, max_value: ArrayLike) -> jax.Array:
    """Lemma 5: a bound on the gap between two models' optimal Q, if no |V| exceeds `max_value`.

    It is the largest (|R₁ − R₂| + V_max ‖P₁ − P₂‖₁) / (1 − γ̄), with γ̄ from the second model, and
    inf if they don't offer the same choices.
    """
    if not (isinstance(first, OptionModel) and isinstance(second, OptionModel)):
        raise ValueError("simulation_bound compares two option models, such as option_model(mdp)")
    check_shape("the second model", second.transition, first.transition.shape, "[S, M, S]")
    check_scalar("max_value", max_value, 0)
    distance = abs(first.transition - second.transition).sum(axis=-1)
    errors = abs(first.reward - second.reward) + max_value * distance
    errors = jnp.where(first.available, errors / (1 - second.transition.sum(axis=-1)), 0)
    return jnp.where((first.available == second.available).all(), errors.max(), jnp.inf)


def phase_one_visits(mdp: MDP, *, steps: float, diameter: float, tasks: int, delta: float) -> float:
    """Lemma 2 as printed: H `steps` of E³ try each pair H ln(T/δ) / (D S A) times, in T `tasks`.

    It is an order of growth in H, and no guarantee: it rises as δ falls, and once ln(T/δ) passes
    the `diameter` D it is more than the H / (S A) that the least-tried pair can have.
    """
    check_scalar("steps", steps, 0)
    check_positive("diameter", diameter)
    check_count("tasks", tasks)
    check_positive("delta", delta, 1)
    fit_options(mdp, None)
    return steps * math.log(tasks / delta) / (diameter * mdp.available.size)


def phase_one_tasks(*, p_min: float, candidates: int, size: int, delta: float) -> float:
    """Lemma 3: T₁ = ln(F/δ) / p_min tasks, where F = `candidates` ^ `size`.

    Args:
        p_min: the least chance that a task exposes an option set that is not ε-optimal.
        candidates: O*, the number of candidate options.
        size: Ō, the most options that a good set needs.
        delta: the chance of failure δ.
    """
    check_positive("p_min", p_min, 1)
    return _log_sets(candidates, size, delta) / p_min


def phase_one_steps(
    mdp: MDP,
    *,
    diameter: float,
    epsilon: float,
    set_epsilon: float,
    candidates: int,
    size: int,
    delta: float,
    max_value: ArrayLike | None = None,
) -> jax.Array:
    """Lemma 4: each task needs H = S A N D V_max² ln(F/δ) / ((ϵ − ε)² (1 − γ)²) steps.

    `epsilon` is the accuracy ϵ wanted, and `set_epsilon` the smaller ε that the best candidate set
    attains. D is the `diameter`. The rest is as in `phase_one_tasks` and `r_max_bound`.
    """
    check_positive("diameter", diameter)
    scale = (_max_value(mdp, max_value) / (_gap(epsilon, set_epsilon) * (1 - mdp.discount))) ** 2
    return _model_size(mdp) * diameter * scale * _log_sets(candidates, size, delta)


def lifelong_bound(
    mdp: MDP,
    options: OptionSet | None,
    *,
    tasks: int,
    phase_one_tasks: float,
    epsilon: float,
    set_epsilon: float,
    concentration: ArrayLike = math.inf,
    max_value: ArrayLike | None = None,
) -> jax.Array:
    """Theorem 3: T₁ S A N V_max³ / (ϵ (ϵ − ε)² (1 − γ)³), plus Equation 1 for T − T₁ tasks.

    T is `tasks`, and the rest is as in `phase_one_steps` and `r_max_bound`.
    """
    check_count("tasks", tasks)
    check_scalar("phase_one_tasks", phase_one_tasks, 0, tasks)
    scale = _max_value(mdp, max_value) ** 3 * primitive_cost(mdp.discount)
    exploring = _model_size(mdp) * scale / (epsilon * _gap(epsilon, set_epsilon) ** 2)
    learning = r_max_bound(
        mdp, options, epsilon=epsilon, concentration=concentration, max_value=max_value
    )
    return phase_one_tasks * exploring + (tasks - phase_one_tasks) * learning


def _waiting(
    mdp: MDP, options: OptionSet | None, concentration: ArrayLike, logarithm: jax.Array
) -> jax.Array:
    """L + `logarithm` / √C."""
    check_positive("concentration", concentration)
    available, duration, _ = _spans(mdp, options)
    return jnp.where(available, duration, 0).max() + logarithm / jnp.sqrt(concentration)


def _spans(mdp: MDP, options: OptionSet | None) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each [S, M]: the slots on offer, E[τ], and E[γ^τ]. Concrete ones need no S × S array."""
    options = fit_options(mdp, options)
    offered = offered_slots(mdp, options)
    if is_traced(mdp, options):
        ones = jnp.ones_like(mdp.probabilities)
        model = option_model(unchecked_replace(with_own_tables(mdp), rewards=ones), options)
        duration, steps = model.duration, model.reward
    else:
        spans = np.stack([np.asarray(offered, float)] * 2)
        for some in walks(mdp, options):
            found = some.durations(), some.steps(min(float(mdp.discount), 1 - 1e-13))
            spans[:, some.entries[0], mdp.num_actions + some.entries[1]] = found
        duration, steps = jnp.asarray(spans, mdp.discount.dtype)
    return offered, duration, 1 - (1 - mdp.discount) * steps


def _end_states(mdp: MDP, options: OptionSet | None) -> jax.Array:
    """[S, M] the number of states in which each choice can end."""
    options = fit_options(mdp, options)
    if not is_traced(mdp, options):
        counts = np.zeros(options.menu.shape, np.int32)
        for some in walks(mdp, options):
            counts[some.entries] = np.diff(some.ends().indptr)
        return jnp.hstack([_successor_counts(mdp), counts])
    # A model leaves out where episodes end, so such a step leads to a copy of its state instead.
    mdp, states = with_own_tables(jax.lax.stop_gradient(mdp)), mdp.num_states
    tables = {
        "successors": mdp.successors + states * mdp.terminates.astype(jnp.int32),
        "probabilities": mdp.probabilities,
        "rewards": mdp.rewards,
        "terminates": jnp.zeros_like(mdp.terminates),
        "available": mdp.available,
        "start": mdp.start,
    }
    doubled = {name: jnp.concatenate([x, jnp.zeros_like(x)]) for name, x in tables.items()}
    twice = on_two_copies(jax.lax.stop_gradient(options))
    ends = option_model(unchecked_replace(mdp, **doubled, discount=0.999), twice).transition[
        :states
    ]
    return (ends[..., :states] + ends[..., states:] > 0).sum(axis=-1)


def _successor_counts(mdp: MDP) -> jax.Array:
    """[S, A] the number of states that each action can lead to."""
    possible = mdp.available[..., None] & (mdp.probabilities > 0)
    ordered = jnp.sort(jnp.where(possible, mdp.successors, -1), axis=-1)
    return (jnp.diff(ordered, axis=-1, prepend=-1) > 0).sum(axis=-1)


def _max_value(mdp: MDP, given: ArrayLike | None) -> jax.Array:
    if given is None:
        possible = mdp.available[..., None] & (mdp.probabilities > 0)
        return jnp.where(possible, abs(mdp.rewards), 0).max() / (1 - mdp.discount)
    check_scalar("max_value", given, 0)
    return jnp.asarray(given, mdp.discount.dtype)


def _model_size(mdp: MDP) -> jax.Array:
    """S A N, where N is the most successors of any pair."""
    successors = _successor_counts(mdp).max()
    return mdp.available.size * jnp.maximum(successors, 1).astype(mdp.discount.dtype)


def _gap(epsilon: float, set_epsilon: float) -> float:
    check_scalar("set_epsilon", set_epsilon, 0)
    check_positive("epsilon − set_epsilon", epsilon - set_epsilon)
    return epsilon - set_epsilon


def _log_sets(candidates: int, size: int, delta: float) -> float:
    """ln(F/δ), without forming F."""
    check_scalar("candidates", min(candidates, 1e30), 1)  # an integer may pass any float
    check_count("size", size)
    check_positive("delta", delta, 1)
    return size * math.log(candidates) - math.log(delta)
