"""Primitives that are rewritten in terms of others, as plain JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl as threefry

from jaxopts.compiler import sampling, sorting
from jaxopts.compiler.arithmetic import two_sum
from jaxopts.compiler.lanes import SMALL
from jaxopts.compiler.unsupported import Unsupported


def _running(combine: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """A cumulative operation, which goes through its axis in order."""

    def accumulate(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
        items = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
        if len(items) < 2:
            return x
        if x.size <= SMALL:
            totals = [items[0]]
            for item in items[1:]:
                totals.append(combine(totals[-1], item))
            result = jnp.stack(totals, axis)
        else:
            if combine is jax.lax.add and x.dtype.kind == "f" and len(items) > SMALL:
                rest = jax.lax.scan(_add_exactly, (items[0], jnp.zeros_like(items[0])), items[1:])[
                    1
                ]
            else:
                rest = jax.lax.scan(lambda a, b: (combine(a, b),) * 2, items[0], items[1:])[1]
            result = jnp.moveaxis(jnp.concatenate([items[:1], rest]), 0, axis)
        return jnp.flip(result, axis) if reverse else result

    return accumulate


def _add_exactly(carry: tuple[jax.Array, jax.Array], item: jax.Array) -> tuple[Any, jax.Array]:
    """One step of a running sum, which carries what has been rounded off beside its total."""
    total, lost = two_sum(carry[0], item + carry[1])
    return (total, jnp.where(jnp.isnan(lost), 0, lost)), total


def _of_each_key(function: Callable[..., jax.Array], keys: jax.Array, *others: Any) -> jax.Array:
    """Applies a function of one key's two words to an array of keys."""
    for _ in range(keys.ndim):
        function = jax.vmap(function)
    return function(jax.random.key_data(keys), *others)


def _random_bits(keys: jax.Array, bit_width: int, shape: tuple[int, ...], **others: Any) -> Any:
    if others.get("num_streams", 1) != 1:
        raise Unsupported("random_bits with several streams")
    return _of_each_key(lambda key: threefry.random_bits(key, bit_width, shape), keys)


def _random_split(keys: jax.Array, shape: tuple[int, ...], **_: Any) -> jax.Array:
    return _as_keys(_of_each_key(lambda key: threefry.split(key, shape), keys))


def _random_fold_in(keys: jax.Array, data: jax.Array, **_: Any) -> jax.Array:
    shape = jnp.broadcast_shapes(keys.shape, data.shape)
    keys, data = jnp.broadcast_to(keys, shape), jnp.broadcast_to(data, shape)
    return _as_keys(_of_each_key(threefry.fold_in, keys, data))


def _random_seed(seeds: jax.Array, impl: Any) -> jax.Array:
    if impl is not threefry:
        raise Unsupported(f"the random generator {impl.name}")
    return _as_keys(jnp.vectorize(threefry.seed, signature="()->(2)")(seeds))


_as_keys = functools.partial(jax.random.wrap_key_data, impl="threefry2x32")


def _iota_2x32(shape: tuple[int, ...], **_: Any) -> tuple[jax.Array, jax.Array]:
    low = jax.lax.iota(np.uint32, np.prod(shape, dtype=int)).reshape(shape)
    return jnp.zeros_like(low), low


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "cumsum": _running(jax.lax.add),
    "cumprod": _running(jax.lax.mul),
    "cummax": _running(jax.lax.max),
    "cummin": _running(jax.lax.min),
    "iota_2x32_shape": _iota_2x32,
    "platform_index": lambda platforms: np.int32(0),  # its branch is chosen without it
    "random_bits": _random_bits,
    "random_split": _random_split,
    "random_fold_in": _random_fold_in,
    "random_seed": _random_seed,
    "random_gamma": sampling.gamma,
    "random_poisson": sampling.poisson,
    "sort": sorting.sort,
    "top_k": sorting.top_k,
}


def is_expanded(equation: Any) -> bool:
    """Whether an operation is rewritten. A long running sum of integers has a rule of its own."""
    if equation.primitive.name == "cumsum":
        aval, params = equation.invars[0].aval, equation.params
        along_rows = params["axis"] == aval.ndim - 1 and not params["reverse"]
        return not (along_rows and aval.dtype.kind in "iu" and aval.shape[-1] > SMALL)
    return equation.primitive.name in EXPANSIONS
