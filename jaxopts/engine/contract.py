"""Completes a user's object with the defaults of the contract that it keeps."""

import numbers
from typing import ClassVar

import jax
import numpy as np

from jaxopts.core.types import PyTree


class Completed:
    """An object with all the methods of a contract: its own where it has them, or else defaults.

    A subclass declares the contract, as its public methods. It is a pytree of the given object.

    Attributes:
        given: the object.
        own: the names of the methods that it has.
    """

    methods: ClassVar[tuple[str, ...]]

    def __init__(self, given: PyTree) -> None:
        self.given = given
        found = {name: getattr(given, name, None) for name in self.methods}
        self.own = frozenset(name for name, method in found.items() if callable(method))
        vars(self).update({name: found[name] for name in self.own})

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.methods = tuple(n for n, x in vars(cls).items() if callable(x) and n[0] != "_")
        jax.tree_util.register_pytree_node(cls, lambda x: ([x.given], None), lambda _, x: cls(*x))


def check_pytree(what: str, value: object) -> None:
    """Refuses a user's object that can't pass through `jit`."""
    for leaf in jax.tree.leaves(value):
        if leaf is value:
            raise ValueError(
                f"{what} must be a pytree; use a NamedTuple or jax.tree_util.register_dataclass"
            )
        if not isinstance(leaf, numbers.Number | np.bool_ | np.ndarray | jax.Array):
            raise ValueError(f"its field with the value {leaf!r} must be marked as static")
