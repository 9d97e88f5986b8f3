"""Value iteration and policy evaluation over primitive actions and options."""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from jaxopts.compiler.devices import as_on_one_device
from jaxopts.core.checks import check_count, check_number, refuse_where
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.policies import offered_slots
from jaxopts.core.options.questions import fit_options, form_of
from jaxopts.core.pytrees import is_traced, unfoldable
from jaxopts.planning.backups import Backup, Estimate, ModelBackup, StackBackup, StepBackup
from jaxopts.planning.dead_ends import DeadEnds, dead_ends
from jaxopts.planning.iteration import Tolerance, differentiable, iterate, verdict
from jaxopts.planning.nodes import Links, Nodes, nodes_of
from jaxopts.planning.option_model import OptionModel, option_model
from jaxopts.planning.ties import best_policy

RELATIVE_TOLERANCE = 1e-8
MAX_ITERATIONS = 100_000

_ONE_AT_A_TIME_ENTRIES = 2048


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Values, and how far to trust them. `values` and `q` are differentiable.

    Attributes:
        values: [S] V, which is 0 in a state with no choice, and at γ = 1 is −inf in a dead end.
        q: [S, M] the value of each slot, or −inf if it is unavailable or risks a dead end.
        policy: [S] a slot with the highest q. Of those that tie, it is one that makes progress.
        converged: [] whether no value changes any more, but for the tolerance or rounding. It is
            False if every start is a dead end.
        error_bound: [] a bound on the error of `values`, rounding included; inf at γ = 1.
        iterations: [] the number of sweeps.
    """

    values: jax.Array
    q: jax.Array
    policy: jax.Array
    converged: jax.Array
    error_bound: jax.Array
    iterations: jax.Array

    def near_optimal(self, epsilon: ArrayLike) -> jax.Array:
        """[S, M] the ε-optimal slots: those whose q is within ε of their state's best."""
        check_number("epsilon", epsilon, 0)
        return (self.q > -jnp.inf) & (self.q >= self.q.max(axis=-1, keepdims=True) - epsilon)


def solve(
    mdp: MDP | OptionModel,
    options: OptionSet | None = None,
    *,
    tolerance: ArrayLike | None = None,
    max_iterations: ArrayLike = MAX_ITERATIONS,
) -> Plan:
    """The optimal values, by value iteration. For many tasks, use `jax.vmap`.

    A nested set that is traced, as an argument of `jit`, is solved through its `option_model`.

    Args:
        mdp: the task, or the `option_model` of a task and its options.
        options: the options on offer, or None for the primitive actions alone.
        tolerance: it stops once no value changes in a sweep by more than this, nor by more than
            this share of the smallest reward or of its own size. None sets only a share, of
            10⁻⁸, so that the plan doesn't depend on the rewards' unit.
        max_iterations: the most sweeps.
    """
    options, limits = _fit(mdp, options), _limits(tolerance, max_iterations)
    return _planned(mdp, options, None, None, limits)


def evaluate(
    mdp: MDP | OptionModel,
    policy: ArrayLike,
    options: OptionSet | None = None,
    *,
    tolerance: ArrayLike | None = None,
    max_iterations: ArrayLike = MAX_ITERATIONS,
) -> Plan:
    """The values of a policy: a slot for each state [S], or a probability for each slot [S, M].

    The other arguments are those of `solve`. The result's own `policy` is the greedy improvement
    of this one. A traced policy that takes an unavailable slot gets NaN values.
    """
    options = _fit(mdp, options)
    available = mdp.available if options is None else offered_slots(mdp, options)  # type: ignore[arg-type]
    chances, limits = slot_chances(policy, available), _limits(tolerance, max_iterations)
    return _planned(mdp, options, None, chances, limits)


def evaluate_by_nodes(
    mdp: MDP, chances: jax.Array, options: OptionSet, nodes: Nodes | None
) -> Plan:
    """`evaluate`, for a set whose nodes were listed before it was traced."""
    return _planned(mdp, options, nodes, chances, _limits(None, MAX_ITERATIONS))


def _planned(
    task: Any,
    options: OptionSet | None,
    nodes: Nodes | None,
    chances: jax.Array | None,
    limits: tuple[Tolerance, jax.Array],
) -> Plan:
    """Nested options are solved by their nodes, or by their model if those can't be listed."""
    discounted = isinstance(task, MDP) and not is_traced(task.discount) and float(task.discount) < 1
    if options is not None and form_of(options).nested:
        nodes = nodes or nodes_of(options, task.num_actions)
        if nodes is None:
            task, options = option_model(task, options), None
    problem = (task, options) if nodes is None else _linked(task, options, nodes)
    return _plan(problem, chances, *limits, discounted)


@jax.jit
@as_on_one_device
def _linked(mdp: MDP, options: OptionSet, nodes: Nodes) -> tuple[MDP, OptionSet, Links]:
    mdp, options, nodes = unfoldable((mdp, options, nodes))
    return mdp, options, Links.of(mdp, options, nodes)


@functools.partial(jax.jit, static_argnames="discounted")
@as_on_one_device
def _plan(
    problem: tuple,
    chances: jax.Array | None,
    tolerance: Tolerance,
    most: jax.Array,
    discounted: bool,
) -> Plan:
    """If a task is known to be `discounted`, no search for dead ends is compiled."""
    # The search sees no derivatives; they are attached to its result.
    inputs = jax.lax.stop_gradient((problem, chances, tolerance, most))
    search = functools.partial(_search, discounted)
    if (
        max(leaf.size for leaf in jax.tree.leaves((problem[0], problem[2:])))
        < _ONE_AT_A_TIME_ENTRIES
    ):
        found = search(*inputs)
    else:
        # A CPU gains nothing from large tasks in lock-step: they evict each other from its cache,
        # and all wait for the slowest.
        found = jax.lax.platform_dependent(*inputs, cpu=sequential_vmap(search), default=search)
    found, backup = jax.lax.stop_gradient(found), _backup_of(*problem)
    # A derivative gets no help from extrapolation, so it may need more sweeps than the values did.
    enough = jnp.where(found.modulus < 1, jnp.minimum(50 / (1 - found.modulus), 2**30), 0)
    most = jnp.maximum(most, enough.astype(jnp.int32))
    sweep = functools.partial(_sweep, backup, chances, dead=found.dead)
    estimate = differentiable(sweep, found.estimate, most)
    q = jnp.where(_viable(backup, found.dead), jnp.concatenate(backup(estimate)[0]), -jnp.inf).T
    values = jnp.where(found.dead.estimate[0], -jnp.inf, estimate[0]) if found.dead else estimate[0]
    policy = best_policy(_backup_of(*inputs[0]), found.estimate, jax.lax.stop_gradient(q).T)
    return Plan(
        values=values,
        q=q,
        policy=policy.astype(jnp.int32),
        converged=found.converged,
        error_bound=found.error_bound,
        iterations=found.iterations,
    )


class _Found(NamedTuple):
    estimate: Estimate
    converged: jax.Array
    error_bound: jax.Array
    iterations: jax.Array
    modulus: jax.Array
    dead: DeadEnds | None


def _search(
    discounted: bool,
    problem: tuple,
    chances: jax.Array | None,
    tolerance: Tolerance,
    most: jax.Array,
) -> _Found:
    backup = _backup_of(*problem)
    traits, real = backup.traits(), backup.zero[0].dtype
    dead, hopeful = None, jnp.bool_(True)
    if not discounted:
        dead = dead_ends(backup, lambda each, x: _sweep(each, chances, x), traits.modulus >= 1)
        hopeful = (backup.starts & ~dead.estimate[0]).any()
    if chances is not None:
        mass = jnp.maximum(1, chances.sum(axis=1).max()).astype(real)
        traits = dataclasses.replace(traits, modulus=traits.modulus * mass)

    def phase(index: jax.Array, found: _Found) -> _Found:
        capped = backup.paying(jnp.where(index == 0, jnp.minimum(backup.reward, 0), backup.reward))
        budget = jnp.where(index == 0, most // 2, most - found.iterations)
        sweep = functools.partial(_sweep, capped, chances, dead=dead)
        progress = iterate(sweep, found.estimate, traits, tolerance, budget)
        converged, error_bound = verdict(progress, traits)
        iterations, converged = found.iterations + progress.iterations, found.converged & converged
        return _Found(progress.estimate, converged, error_bound, iterations, traits.modulus, dead)

    # Undiscounted, a free loop would keep for good a gain that an early sweep saw without the cost
    # behind it. There phase 0 finds the values of the costs alone, and phase 1 rises from below.
    from_below = traits.may_loiter & (traits.modulus >= 1) & (most > 1)
    start = _Found(backup.zero, hopeful, jnp.zeros((), real), jnp.int32(0), traits.modulus, dead)
    return jax.lax.fori_loop(jnp.where(from_below, 0, 1), 2, phase, start)


def _backup_of(problem: Any, options: OptionSet | None, links: Links | None = None) -> Backup:
    if options is None:
        return ModelBackup(problem)
    return StepBackup(problem, options) if links is None else StackBackup(problem, options, links)


def _sweep(
    backup: Backup, chances: jax.Array | None, old: Estimate, dead: DeadEnds | None = None
) -> Estimate:
    """V(s) ← max Q(s, ·), or its mean under `chances`; 0 with no choice, and in `dead` ends."""
    blocks, running = backup(old)
    available = _viable(backup, dead)
    if chances is not None:
        q, weights = jnp.concatenate(blocks), chances.T.astype(running.dtype)
        values = (weights * jnp.where(available, q, 0)).sum(axis=0)
        values = jnp.where((~available & (weights > 0)).any(axis=0), jnp.nan, values)
    else:
        masks = jnp.split(available, [*itertools.accumulate(map(len, blocks[:-1]))])
        bests = [
            jnp.where(mask, block, -jnp.inf).max(axis=0)
            for mask, block in zip(masks, blocks, strict=True)
            if len(block)
        ]
        values = functools.reduce(jnp.maximum, bests)
    new = jnp.where(available.any(axis=0), values, 0), running
    return (
        new if dead is None else jax.tree.map(lambda d, x: jnp.where(d, 0, x), dead.estimate, new)
    )


def _viable(backup: Backup, dead: DeadEnds | None) -> jax.Array:
    return backup.available & ~dead.slots if dead else backup.available


def _fit(problem: MDP | OptionModel, options: OptionSet | None) -> OptionSet | None:
    if not isinstance(problem, OptionModel):
        return fit_options(problem, options)
    if options is not None:
        raise ValueError("a model already holds its options, so give no others")
    return None


def _limits(tolerance: ArrayLike | None, max_iterations: ArrayLike) -> tuple[Tolerance, jax.Array]:
    relative, absolute = (RELATIVE_TOLERANCE, np.inf) if tolerance is None else (tolerance,) * 2
    check_number("tolerance", relative, 0)
    if not is_traced(max_iterations):
        check_count("max_iterations", np.asarray(max_iterations).tolist(), 1, 2**30)
    limits = Tolerance(jnp.asarray(relative, float), jnp.asarray(absolute, float))
    return limits, jnp.asarray(max_iterations, jnp.int32)


def slot_chances(policy: Any, available: jax.Array) -> jax.Array:
    """[S, M] the probability of each slot under a policy in either form."""
    xp: Any = jnp if is_traced(policy, available) else np
    policy, available = xp.asarray(policy), xp.asarray(available)
    states, slots = available.shape
    if policy.shape == (states,) and jnp.issubdtype(policy.dtype, jnp.integer):
        chances = (policy.astype(int)[:, None] == xp.arange(slots)[None]).astype(float)
        chances = xp.where(chances.any(axis=1, keepdims=True), chances, np.nan)
    elif policy.shape == (states, slots):
        chances = policy.astype(jnp.result_type(policy, float))
    else:
        raise ValueError(
            f"policy must be [{states}] slots or [{states}, {slots}] probabilities, "
            f"not {policy.dtype}{list(policy.shape)}"
        )
    chances = xp.where(available.any(axis=1, keepdims=True), chances, 0)
    if xp is np:
        sums, place = chances.sum(axis=1), ("state", "slot")
        if policy.ndim == 1:
            refuse_where(np.isnan(sums), policy, place, f"{{}} is not among the {slots} slots")
        refuse_where(~(chances >= 0), chances, place, "{:g} is not a probability")
        refuse_where(~available & (chances > 0), chances, place, "the slot is unavailable")
        wrong = available.any(axis=1) & (abs(sums - 1) > 1e-5)
        refuse_where(wrong, sums, place, "the policy's probabilities sum to {:g}, not 1")
    return jnp.asarray(chances)
