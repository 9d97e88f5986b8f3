"""Iterates a contraction to its fixed point, and differentiates that implicitly."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxopts.planning.backups import BackupTraits, Estimate
from jaxopts.planning.dynamics import within_range

Sweep = Callable[[Estimate], Estimate]
_Series = tuple[jax.Array, jax.Array, jax.Array]  # a sum, its last term, and their number


class Tolerance(NamedTuple):
    """The change that a value may still make: a `relative` one, up to an `absolute` limit."""

    relative: jax.Array
    absolute: jax.Array

    def of(self, scale: jax.Array) -> jax.Array:
        """That for values of a scale."""
        relative, absolute = (limit.astype(scale.dtype) for limit in self)
        return jnp.minimum(relative * scale, absolute)


class Progress(NamedTuple):
    """An estimate after some sweeps.

    Attributes:
        residual: the size of the greatest change in the last sweep.
        drift: the change that all values made in that sweep.
        noise: a bound on that sweep's rounding error, in any state.
        exact: whether every change was within the tolerance.
        settled: whether those that were not can be put down to rounding.
        peaks: the largest size that each value has had.
    """

    estimate: Estimate
    iterations: jax.Array
    residual: jax.Array
    drift: jax.Array
    noise: jax.Array
    exact: jax.Array
    settled: jax.Array
    peaks: jax.Array


class _History(NamedTuple):
    """The least residual yet and when it came; and the values at some time, to tell a cycle by."""

    least: jax.Array
    least_at: jax.Array
    marked: jax.Array
    marked_at: jax.Array

    def after(self, progress: Progress) -> "_History":
        now, fell = progress.iterations, progress.residual < self.least
        due = now - self.marked_at >= self.marked_at  # ever further apart (Brent 1980)
        return _History(
            least=jnp.minimum(progress.residual, self.least),
            least_at=jnp.where(fell, now, self.least_at),
            marked=jnp.where(due, _flat(progress.estimate), self.marked),
            marked_at=jnp.where(due, now, self.marked_at),
        )


class Greedy(NamedTuple):
    """A full sweep that also gives its best slots [S], and a cheaper one that takes given slots."""

    improve: Callable[[Estimate], tuple[Estimate, jax.Array]]
    following: Callable[[jax.Array], Sweep]


class _Trial(NamedTuple):
    """The last `policy`, whether its block `followed` one, and the sweep from which blocks may."""

    policy: jax.Array
    followed: jax.Array
    begins: jax.Array


_Carry = tuple[Progress, _History, _Trial]


def iterate(
    sweep: Sweep,
    greedy: Greedy | None,
    start: Estimate,
    traits: BackupTraits,
    tolerance: Tolerance,
    max_iterations: jax.Array,
) -> Progress:
    """Sweeps until each value has stopped changing, but for the tolerance or for rounding.

    Each is judged at its own scale, so that a large value can't hide the change in a small one. A
    block of sweeps ends with a full one, by which alone the result is judged. The others may be
    `greedy`, which is modified policy iteration (Puterman and Shin 1978).
    """

    def block(carry: _Carry) -> _Carry:
        last, history, trial = carry
        follows = (last.iterations >= trial.begins) & ~last.settled & (traits.modulus < 1)
        follows &= greedy is not None
        # The longer greedy sweeps have done well, the longer a policy is kept.
        kept = ((last.iterations - trial.begins) // 4).clip(traits.block, 4 * traits.block)
        count = jnp.where(follows, jnp.where(trial.followed, kept, 1), traits.block)
        count = jnp.minimum(count, max_iterations - last.iterations)
        first = _extrapolated(last.estimate, last.drift, traits)
        swept = *_repeated(sweep, first, jnp.where(follows, 0, count)), trial.policy
        if greedy:
            greedily = functools.partial(_greedily, greedy, trial.policy, first, count, traits)
            swept = jax.lax.cond(follows, greedily, lambda: swept)
        before, after, policy = swept
        progress = judged(last, history, before, after, count)
        # While news of a reward is still spreading, only full sweeps carry it on. So greedy ones
        # must do as well for their cost as those are sure to, or else they are put off.
        enough = last.residual * traits.modulus ** (count // 2)
        failed = follows & trial.followed & (progress.residual > enough)
        begins = jnp.where(failed, progress.iterations + progress.iterations // 4, trial.begins)
        return progress, history.after(progress), _Trial(policy, follows, begins)

    def judged(
        last: Progress, history: _History, before: Estimate, after: Estimate, count: jax.Array
    ) -> Progress:
        changes, sizes = _flat(after) - _flat(before), abs(_flat(after))
        # A reward past twice every value, such as a penalty of −10⁹, belongs to no best choice.
        rewards = jnp.minimum(traits.largest_reward, 2 * sizes.max()) + traits.cancellation
        noise = traits.rounding * sizes.max() + traits.rounding * rewards
        peaks = jnp.maximum(last.peaks, sizes)
        unit = jnp.maximum(traits.smallest_reward, (1 - traits.modulus) * sizes)
        exact = abs(changes) <= tolerance.of(jnp.minimum(unit, peaks))
        # Where large terms cancel, a value has their rounding, which circles and can't drift.
        circling = (_flat(after) == history.marked) & (last.iterations > 0)
        floor = jnp.where(circling, noise, jnp.minimum(noise, 3 * traits.rounding * sizes))
        # Undiscounted, a change as large as a reward may go on for ever. But values also creep up
        # by as much as chances that are rounded add up to more than 1.
        creep = 2 * (traits.modulus - 1 + jnp.finfo(sizes.dtype).eps) * sizes
        undiscounted = jnp.maximum(jnp.minimum(floor, traits.smallest_reward / 2), creep)
        floor = jnp.where(traits.modulus < 1, floor, undiscounted)
        return Progress(
            estimate=after,
            iterations=last.iterations + count,
            residual=abs(changes).max(),
            drift=_drift(before, after),
            noise=noise,
            exact=exact.all(),
            settled=(exact | (abs(changes) <= floor)).all(),
            peaks=peaks,
        )

    def unfinished(carry: _Carry) -> jax.Array:
        progress, history, _ = carry
        # Rounding is judged by its worst case, so values may well go on improving.
        stalled = progress.iterations - history.least_at > history.least_at // 2
        done = progress.exact | (progress.settled & stalled) | jnp.isnan(progress.residual)
        return ~done & (progress.iterations < max_iterations)

    values, never, no = _flat(start), jnp.int32(0), jnp.bool_(False)
    zero = jnp.zeros_like(values[0])
    trial = _Trial(jnp.zeros(len(start[0]) if greedy else 0, jnp.int32), no, never)
    first = Progress(start, never, zero, zero, zero, no, no, abs(values))
    history = _History(zero + jnp.inf, never, values, never)
    return jax.lax.while_loop(unfinished, block, (first, history, trial))[0]


def verdict(progress: Progress, traits: BackupTraits) -> tuple[jax.Array, jax.Array]:
    """Whether the iteration converged, and a bound on its distance from the fixed point."""
    contracts = traits.modulus < 1
    # Without discounting, values that grow without end stop changing once rounding eats rewards.
    trustworthy = contracts | (progress.noise <= (traits.largest_reward + traits.cancellation) / 2)
    bound = (traits.modulus * progress.residual + progress.noise) / (1 - traits.modulus)
    finite = jnp.isfinite(progress.noise)
    return progress.settled & trustworthy & finite, jnp.where(contracts & finite, bound, jnp.inf)


def differentiable(sweep: Sweep, fixed_point: Estimate, max_iterations: jax.Array) -> Estimate:
    """The fixed point x = F(x, θ), with the derivative (1 − ∂F/∂x)⁻¹ ∂F/∂θ in place of its own."""
    vector, unflatten = ravel_pytree(fixed_point)
    series = functools.partial(_neumann_series, max_iterations=max_iterations)
    root = jax.lax.custom_root(
        lambda x: x - _flat(sweep(unflatten(x))),
        vector,
        solve=lambda _, x: x,
        tangent_solve=lambda linear, b: jax.lax.custom_linear_solve(linear, b, series, series),
    )
    return unflatten(root)


@jax.custom_jvp
def known(value: jax.Array, formula: jax.Array) -> jax.Array:
    """A value, with the derivative of a formula for it, which is worked out only for that."""
    return value


known.defjvp(lambda primals, tangents: (known(*primals), tangents[1]))


def _neumann_series(
    linear: Callable[[jax.Array], jax.Array], b: jax.Array, max_iterations: jax.Array
) -> jax.Array:
    """Solves linear(x) = b for linear = 1 − J, as b + Jb + J²b + …"""
    scale = abs(b).max()

    def add_term(carry: _Series) -> _Series:
        total, term, count = carry
        term = term - linear(term)
        return total + term, term, count + 1

    def unfinished(carry: _Series) -> jax.Array:
        _, term, count = carry
        return (abs(term).max() > scale * jnp.finfo(b.dtype).eps / 16) & (count < max_iterations)

    total, term, _ = jax.lax.while_loop(unfinished, add_term, (b, b, jnp.int32(0)))
    # A series that is far from settled is no derivative: at γ = 1 there may be none.
    return jnp.where(abs(term).max() <= 1e-6 * scale, total, jnp.nan)


def _greedily(
    greedy: Greedy, policy: jax.Array, first: Estimate, count: jax.Array, traits: BackupTraits
) -> tuple[Estimate, Estimate, jax.Array]:
    """Sweeps, of which only the last is full: the estimates before and after it, and its policy.

    A policy may run into a huge penalty that the best one avoids, and whose trace would be slow to
    fade, or would overflow to NaN. So a value falls by at most its own size for each sweep.
    """
    pair = _repeated(greedy.following(policy), first, count - 1)
    lowest = jax.tree.map(lambda x: within_range(x - count * abs(x)), first)
    before = jax.tree.map(jnp.fmax, _extrapolated(pair[1], _drift(*pair), traits), lowest)
    return before, *greedy.improve(before)


def _repeated(sweep: Sweep, first: Estimate, count: jax.Array) -> tuple[Estimate, Estimate]:
    """The estimates before and after the last of some sweeps."""
    return jax.lax.fori_loop(0, count, lambda _, pair: (pair[1], sweep(pair[1])), (first, first))


def _drift(before: Estimate, after: Estimate) -> jax.Array:
    """The change that all values have made, beyond their last bit."""
    changes = _flat(after) - _flat(before)
    last_bit = jnp.finfo(changes.dtype).eps * abs(_flat(after))
    sure = changes - changes.clip(-last_bit, last_bit)
    return jnp.clip(0, sure.min(), sure.max())


def _extrapolated(estimate: Estimate, drift: jax.Array, traits: BackupTraits) -> Estimate:
    """Adds at once the change that all values are sure to make yet (MacQueen 1966; Porteus 1971).

    Where episodes rarely end, plain sweeps spend most of their time on this common drift.
    """
    shift = jnp.where(traits.modulus < 1, drift * traits.least_mass / (1 - traits.least_mass), 0)
    return jax.tree.map(lambda x: x + shift, estimate)


def _flat(estimate: Estimate) -> jax.Array:
    return ravel_pytree(estimate)[0]
