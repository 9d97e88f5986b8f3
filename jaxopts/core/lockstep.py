"""Control flow that stays cheap under `vmap`.

There a `cond` or `while_loop` whose predicate differs between runs selects over every carried
table. These have batching rules of their own, and need no axis name.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxopts.compiler.alone import Changes, Leaves, by_changes
from jaxopts.core.types import Flag


@custom_vmap
def in_any_run(flag: jax.Array) -> jax.Array:
    """Whether a scalar holds in this run or in any other of its batch."""
    return flag


in_any_run.def_vmap(lambda _size, _batched, flags: (in_any_run(flags.any()), False))


def unless_idle(function: Callable[[Any], Any], busy: jax.Array, memory: Any) -> Any:
    """`function(memory)`, which must change nothing unless `busy`. A CPU skips it if no run is."""

    def skipping(memory: Any) -> Any:
        # A loop of one turn or none updates tables in place, where a `cond` would copy them.
        turns = in_any_run(busy).astype(jnp.int32)
        return jax.lax.fori_loop(0, turns, lambda _, memory: function(memory), memory)

    return jax.lax.platform_dependent(memory, cpu=skipping, default=function)


def where_needed(
    function: Callable[[Any, Any], Any], needed: Flag, parameters: Any, memory: Any
) -> Any:
    """`function(parameters, memory)` if `needed`, or else `memory`."""

    def compute(changes: Changes, changed: list[int], leaves: Leaves) -> Leaves:
        one_run = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (needed, leaves))
        return [result.squeeze(0) for result in _each(changes, changed)(*one_run)]

    return by_changes(compute, lambda x, given: function(given, x), memory, parameters)


def _each(changes: Changes, changed: list[int]) -> Callable[..., Leaves]:
    """`changes` over one axis of runs, into which every enclosing `vmap` is folded."""

    def in_turn(needed: jax.Array, leaves: list) -> list:
        """A CPU serves only the runs in need, each while its tables are in the cache."""

        def serve(carry: tuple[jax.Array, list]) -> tuple[jax.Array, list]:
            waiting, tables = carry
            run = jnp.argmax(waiting)
            current = dict(enumerate(leaves)) | dict(zip(changed, tables, strict=True))
            results = changes([leaf[run] for leaf in current.values()])
            pairs = zip(tables, results, strict=True)  # a kernel sees one run, and needs no copy
            tables = [new[None] if len(old) == 1 else old.at[run].set(new) for old, new in pairs]
            return waiting.at[run].set(False), tables

        first = needed, [leaves[n] for n in changed]
        return jax.lax.while_loop(lambda carry: carry[0].any(), serve, first)[1]

    def together(needed: jax.Array, leaves: list) -> list:
        def one(needed: jax.Array, leaves: list) -> list:
            pairs = zip(changed, changes(leaves), strict=True)
            return [jnp.where(needed, result, leaves[n]) for n, result in pairs]

        return jax.lax.cond(
            needed.any(), jax.vmap(one), lambda *_: [leaves[n] for n in changed], needed, leaves
        )

    @custom_vmap
    def each(needed: jax.Array, leaves: list) -> list:
        if len(needed) == 1:
            return in_turn(needed, leaves)
        return jax.lax.platform_dependent(needed, leaves, cpu=in_turn, default=together)

    @each.def_vmap
    def _(size: int, batched: list, *arguments: Any) -> tuple[list, list[bool]]:
        def fold(has_axis: bool, array: jax.Array) -> jax.Array:
            array = array if has_axis else jnp.broadcast_to(array, (size, *array.shape))
            return array.reshape(size * array.shape[1], *array.shape[2:])

        results = each(*jax.tree.map(fold, list(batched), list(arguments)))
        return [x.reshape(size, -1, *x.shape[1:]) for x in results], [True] * len(results)

    return each
