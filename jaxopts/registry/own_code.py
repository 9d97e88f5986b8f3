"""Takes a user's code to the workers, and makes sure that it is the same there."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import jax
from jax._src.tree_util import _registry  # JAX has no public way to ask how a class is flattened

from jaxopts.registry.calls import Call
from jaxopts.registry.fingerprint import Fingerprint, file_checksum

_imported: dict[str, str] = {}
_in_use: list[dict[str, dict[str, str]]] = []


@dataclasses.dataclass(frozen=True)
class OwnCode:
    """What a worker must know of the user's agents and methods.

    Attributes:
        fingerprints: the parts of each one's fingerprint, by its name.
        files: the checksum of each module that they lead through.
        pytrees: the classes of a notebook or a script, which a worker gets a copy of, each with the
            functions that take it apart and put it together.
    """

    fingerprints: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    pytrees: Sequence[tuple[type, Any, Any]] = ()

    def install(self) -> None:
        """Makes a worker ready for the code, or refuses if the worker has another version of it."""
        for module, checksum in self.files.items():
            if _imported.setdefault(module, file_checksum(module)) != checksum:
                raise ValueError(
                    f"it has another version of the module {module}; restart the workers"
                )
        for cls, *functions in self.pytrees:
            if not jax.tree_util.is_tree_node(cls):
                jax.tree_util.register_pytree_node(cls, *functions)
        if _in_use and _in_use != [self.fingerprints]:
            jax.clear_caches()  # a copied class keeps its identity, even if its globals change
        _in_use[:] = [self.fingerprints]


def examined(calls: Sequence[Call]) -> OwnCode:
    """The fingerprints and files of some calls. It is for a new process, as a worker is.

    One that has run for a while may hold an older version of a module, or a cache in it.
    """
    found = {call.name: Fingerprint(call.function) for call in calls}
    modules = sorted({module for each in found.values() for module in each.modules})
    files = {module: file_checksum(module) for module in modules}
    return OwnCode({name: each.parts for name, each in found.items()}, files)


def copied_pytrees(calls: Sequence[Call]) -> list[tuple[type, Any, Any]]:
    """The `pytrees` that some calls use."""

    def is_copied(cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return cls.__module__ == "__main__" or getattr(module, cls.__qualname__, None) is not cls

    given = [call.target for call in calls if call.target is not None]
    classes = dict.fromkeys(cls for target in given for cls in Fingerprint(target).classes)
    return [(cls, *_registry[cls]) for cls in classes if cls in _registry and is_copied(cls)]
