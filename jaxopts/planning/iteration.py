"""Iterates a contraction to its fixed point, and differentiates that implicitly."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxopts.planning.backups import BackupTraits, Estimate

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
        low: the least change in the last sweep.
        high: the greatest.
        noise: a bound on that sweep's rounding error, in any state.
        exact: whether every change was within the tolerance.
        settled: whether those that were not can be put down to rounding.
        peaks: the largest size that each value has had.
    """

    estimate: Estimate
    iterations: jax.Array
    low: jax.Array
    high: jax.Array
    noise: jax.Array
    exact: jax.Array
    settled: jax.Array
    peaks: jax.Array

    @property
    def residual(self) -> jax.Array:
        """The size of the greatest change."""
        return jnp.maximum(self.high, -self.low)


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


def iterate(
    sweep: Sweep,
    start: Estimate,
    traits: BackupTraits,
    tolerance: Tolerance,
    max_iterations: jax.Array,
) -> Progress:
    """Sweeps until each value has stopped changing, but for the tolerance or for rounding.

    Each is judged at its own scale, so that a large value can't hide the change in a small one.
    """

    def block(carry: tuple[Progress, _History]) -> tuple[Progress, _History]:
        last, history = carry
        # The first block takes the remainder, so that the last ends at `max_iterations` exactly.
        count = (max_iterations - last.iterations - 1) % traits.block + 1
        before = jax.lax.fori_loop(1, count, lambda _, x: sweep(x), _extrapolated(last, traits))
        after = sweep(before)
        changes, sizes = _flat(after) - _flat(before), abs(_flat(after))
        # A reward past twice every value, such as a penalty of −10⁹, belongs to no best choice.
        rewards = jnp.minimum(traits.largest_reward, 2 * sizes.max()) + traits.cancellation
        noise = traits.rounding * sizes.max() + traits.rounding * rewards
        peaks = jnp.maximum(last.peaks, sizes)
        exact = abs(changes) <= tolerance.of(jnp.minimum(traits.smallest_reward, peaks))
        # Where large terms cancel, a value has their rounding, which circles and can't drift.
        circling = (_flat(after) == history.marked) & (last.iterations > 0)
        floor = jnp.where(circling, noise, jnp.minimum(noise, 3 * traits.rounding * sizes))
        # Undiscounted, a change as large as a reward may go on for ever. But values also creep up
        # by as much as chances that are rounded add up to more than 1.
        creep = 2 * (traits.modulus - 1 + jnp.finfo(sizes.dtype).eps) * sizes
        undiscounted = jnp.maximum(jnp.minimum(floor, traits.smallest_reward / 2), creep)
        floor = jnp.where(traits.modulus < 1, floor, undiscounted)
        progress = Progress(
            estimate=after,
            iterations=last.iterations + count,
            low=changes.min(),
            high=changes.max(),
            noise=noise,
            exact=exact.all(),
            settled=(exact | (abs(changes) <= floor)).all(),
            peaks=peaks,
        )
        return progress, history.after(progress)

    def unfinished(carry: tuple[Progress, _History]) -> jax.Array:
        progress, history = carry
        # Rounding is judged by its worst case, so values may well go on improving.
        stalled = progress.iterations - history.least_at > history.least_at // 2
        done = progress.exact | (progress.settled & stalled) | jnp.isnan(progress.residual)
        return ~done & (progress.iterations < max_iterations)

    values, never, no = _flat(start), jnp.int32(0), jnp.bool_(False)
    zero = jnp.zeros_like(values[0])
    first = Progress(start, never, zero, zero, zero, no, no, abs(values))
    history = _History(zero + jnp.inf, never, values, never)
    return jax.lax.while_loop(unfinished, block, (first, history))[0]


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


def _extrapolated(progress: Progress, traits: BackupTraits) -> Estimate:
    """Adds at once the change that all values are sure to make yet (MacQueen 1966).

    Where no episode ends, plain sweeps spend most of their time on this common drift.
    """
    drift = jnp.maximum(progress.low - progress.noise, 0) + jnp.minimum(
        progress.high + progress.noise, 0
    )
    applies = traits.conserving & (traits.modulus < 1)
    shift = jnp.where(applies, drift * traits.modulus / (1 - traits.modulus), 0)
    return jax.tree.map(lambda x: x + shift, progress.estimate)


def _flat(estimate: Estimate) -> jax.Array:
    return ravel_pytree(estimate)[0]
