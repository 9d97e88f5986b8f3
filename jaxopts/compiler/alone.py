"""Marks a part of a program that the runs of a group take one after another."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import jaxpr_as_fun

T = TypeVar("T")

NAME = "one_run_at_a_time"

Leaves = list[jax.Array]
Changes = Callable[[Leaves], Leaves]


def one_run_at_a_time(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which a kernel computes as plain scalar code for each run in turn.

    That suits work whose loops differ much from run to run, or which only a few runs have to do.
    It changes no result.
    """

    def marked(changes: Changes, _places: list[int], leaves: Leaves) -> Leaves:
        changes.__name__ = NAME
        return jax.jit(changes)(leaves)

    return by_changes(marked, function, *arguments)


def by_changes(
    compute: Callable[[Changes, list[int], Leaves], Leaves], function: Callable[..., T], *given: Any
) -> T:
    """`function(*given)`, in which a leaf that it hands on in its own place stays the very same.

    The others, at some `places` of the result, come from `compute(changes, places, leaves)`, where
    `changes` gives them from the `leaves` of the arguments.
    """
    closed, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*given)
    inputs, outputs, leaves = closed.jaxpr.invars, closed.jaxpr.outvars, jax.tree.leaves(given)
    places = [n for n, output in enumerate(outputs) if output not in inputs[n : n + 1]]

    def changes(leaves: Leaves) -> Leaves:
        results = jaxpr_as_fun(closed)(*leaves)
        return [results[n] for n in places]

    new = dict(zip(places, compute(changes, places, leaves), strict=True))
    results = [new[n] if n in new else leaves[n] for n in range(len(outputs))]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
