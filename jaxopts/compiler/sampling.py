"""Draws by rejection, as plain JAX. They split their keys as JAX does, and so give its numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

Proposal = tuple[jax.Array, jax.Array, jax.Array]
"""The key for the next proposal, a value, and whether that value is rejected."""


def gamma(keys: jax.Array, alpha: jax.Array, log_space: bool, **_: Any) -> jax.Array:
    """`random.gamma` and `loggamma`, on which `beta` and `dirichlet` are built.

    The elements are drawn in turn, so that none waits for another's rejections.
    """
    if not alpha.size:
        return alpha
    each = math.prod(alpha.shape[keys.ndim :])
    keys = jax.vmap(lambda key: random.split(key, each))(keys.ravel()).ravel()
    draws = lax.map(lambda pair: _one_gamma(pair[0], pair[1], log_space), (keys, alpha.ravel()))
    return draws.reshape(alpha.shape)


def _one_gamma(key: jax.Array, alpha: jax.Array, log_space: bool) -> jax.Array:
    """Marsaglia and Tsang (2000). For α < 1, it draws with α + 1 and multiplies by U^(1/α)."""
    dtype, zero = alpha.dtype, jnp.zeros_like(alpha)
    d = jnp.where(alpha >= 1, alpha, alpha + 1) - 1 / 3
    c = 1 / 3 / jnp.sqrt(d)

    def normal(last: Proposal) -> Proposal:
        key, x_key = random.split(last[0])
        x = random.normal(x_key, (), dtype)
        return key, x, 1 + x * c <= 0

    def cube(last: Proposal) -> Proposal:
        key, x_key, u_key = random.split(last[0], 3)
        x = lax.while_loop(_is_rejected, normal, (x_key, zero, jnp.array(True)))[1]
        u, v = random.uniform(u_key, (), dtype), (1 + x * c) ** 3
        squeezed = u < 1 - 0.0331 * x**4
        return key, v, ~squeezed & (jnp.log(u) >= x**2 / 2 + d * (1 - v + jnp.log(v)))

    key, u_key = random.split(key)
    v = lax.while_loop(_is_rejected, cube, (key, zero, jnp.array(True)))[1]
    if log_space:
        log_u = -random.exponential(u_key, (), dtype)
        return jnp.log(d) + jnp.log(v) + jnp.where((alpha >= 1) | (log_u == 0), 0, log_u / alpha)
    return d * v * jnp.where(alpha >= 1, 1, (1 - random.uniform(u_key, (), dtype)) ** (1 / alpha))


def poisson(keys: jax.Array, rate: jax.Array, dtype: np.dtype, **_: Any) -> jax.Array:
    """`random.poisson`, in the versions of JAX that make it a primitive."""
    if keys.ndim:
        return jax.vmap(lambda key, rate: poisson(key, rate, dtype))(keys, rate)
    is_large = jnp.isfinite(rate) & (rate >= 10)
    small = _poisson_by_counting(keys, jnp.where(rate < 10, rate, 0))
    large = _poisson_by_rejection(keys, rate, wanted=is_large)
    return jnp.where(rate == 0, 0, jnp.where(is_large, large, small)).astype(dtype)


def _poisson_by_counting(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Knuth's method: the number of uniform draws whose product stays above e^−rate."""

    def multiply(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        key, count, log_product = state
        key, u_key = random.split(key)
        count = jnp.where(log_product > -rate, count + 1, count)
        return key, count, log_product + jnp.log(random.uniform(u_key, rate.shape, rate.dtype))

    first: tuple[jax.Array, ...] = key, jnp.full_like(rate, -1), jnp.zeros_like(rate)
    return lax.while_loop(lambda state: (state[2] > -rate).any(), multiply, first)[1]


def _poisson_by_rejection(key: jax.Array, rate: jax.Array, wanted: jax.Array) -> jax.Array:
    """Hörmann's (1993) transformed rejection, for rates from 10 on."""
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = -0.059 + 0.02483 * b

    def propose(last: Proposal) -> Proposal:
        key, count, rejected = last
        key, *pair = random.split(key, 3)
        u, v = (random.uniform(each, rate.shape, rate.dtype) for each in pair)
        margin = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)
        squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        outside = (k < 0) | (margin < 0.013) & (v > margin)
        below = jnp.log(height) <= -rate + k * jnp.log(rate) - lax.lgamma(k + 1)
        return key, jnp.where(rejected, k, count), rejected & ~(squeezed | ~outside & below)

    return lax.while_loop(_is_rejected, propose, (key, jnp.zeros_like(rate), wanted))[1]


def _is_rejected(proposal: Proposal) -> jax.Array:
    return proposal[2].any()
