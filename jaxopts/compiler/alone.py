"""Marks a part of a program that the runs of a group take one after another."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

NAME = "one_run_at_a_time"


def one_run_at_a_time(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which a kernel computes as plain scalar code for each run in turn.

    That suits work whose loops differ much from run to run, or which only a few runs have to do.
    It changes no result. Arrays that the function hands on unchanged stay the very same.
    """
    leaves, structure = jax.tree.flatten(arguments)
    found: list[Any] = []

    def changed(*inputs: jax.Array) -> list[jax.Array]:
        results, shape = jax.tree.flatten(function(*jax.tree.unflatten(structure, inputs)))
        places = {id(leaf): place for place, leaf in enumerate(inputs)}
        found[:] = shape, [places.get(id(result)) for result in results]
        return [result for result in results if id(result) not in places]

    changed.__name__ = NAME
    new = iter(jax.jit(changed)(*leaves))
    return jax.tree.unflatten(found[0], [next(new) if n is None else leaves[n] for n in found[1]])
