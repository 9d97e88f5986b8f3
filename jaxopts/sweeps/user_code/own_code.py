"""Takes a user's code to the workers, and makes sure that it is the same there."""

import dataclasses
import importlib
import sys
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxopts.core.options import OptionSet
from jaxopts.core.options.questions import defining_arrays
from jaxopts.sweeps.spec.calls import Call, ObjectCall, OwnCall
from jaxopts.sweeps.user_code.fingerprint import Fingerprint, checksum, file_checksum

_PytreeClass = tuple[type, Callable, Callable]

_imported: dict[int, tuple[object, str]] = {}
_in_use: list[dict[str, dict[str, str]]] = []


@dataclasses.dataclass(frozen=True)
class OwnCode:
    """What a worker must know of the user's agents and methods.

    Attributes:
        fingerprints: the parts of each one's fingerprint, by its `code_key`.
        files: the checksum of each module that they lead through.
        pytrees: the classes of a notebook or a script, which a worker gets a copy of, each with the
            functions that take it apart and put it together.
    """

    fingerprints: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    pytrees: Sequence[_PytreeClass] = ()

    def shared_with(self, other: "OwnCode") -> "OwnCode":
        """Without the parts that differ in another process, such as the time or a random seed."""
        stable = {
            key: dict(sorted(parts.items() & other.fingerprints[key].items()))
            for key, parts in self.fingerprints.items()
        }
        return dataclasses.replace(self, fingerprints=stable)

    def install(self) -> None:
        """Makes a worker ready for the code, or refuses if the worker has another version of it."""
        for module, wanted in self.files.items():
            if _checksum_when_imported(module) != wanted:
                raise ValueError(
                    f"it has another version of the module {module}; restart the workers"
                )
        for cls, *functions in self.pytrees:
            if not jax.tree_util.is_tree_node(cls):
                jax.tree_util.register_pytree_node(cls, *functions)
        if _in_use and _in_use != [self.fingerprints]:
            jax.clear_caches()  # a copied class keeps its identity, even if its globals change
        _in_use[:] = [self.fingerprints]


def own_code_of(calls: Sequence[OwnCall]) -> OwnCode:
    """The fingerprints and files of some calls. It is for a new process, as a worker is.

    One that has run for a while may hold an older version of a module, or a cache in it.
    """
    found = {call.code_key: Fingerprint(call.function) for call in calls}
    modules = sorted({module for each in found.values() for module in each.modules})
    files = {module: file_checksum(module) for module in modules}
    return OwnCode({name: each.parts for name, each in found.items()}, files)


def method_fingerprint(call: Call, example: OptionSet) -> dict[str, str]:
    """The parts of a method's fingerprint that lie in its traits, and in one of its sets."""
    traits = call.traits
    parts = {
        "the options that {} finds": set_checksum(example),
        "the traits of {}": f"{traits.one_set_per}, {traits.learnt}",
    }
    return named_parts(call, parts)


def set_checksum(options: OptionSet) -> str:
    """That of what a set offers, and of what its options do."""
    menu, rows, policy, termination, *calls, primitives = defining_arrays(options)
    # Rounded, since the last bits of a float may differ between processors.
    rounded = np.round(np.asarray(policy), 4), np.asarray(termination, float).round(4)
    return checksum([menu, primitives, rows, *rounded, *calls])[:12]


def named_parts(call: Call, parts: dict[str, str]) -> dict[str, str]:
    """Parts under a call's label, as folders have them, and under its name, which can't change."""
    return {part.format(name): parts[part] for name in (call.label, call.name) for part in parts}


def copied_pytrees(calls: Sequence[OwnCall]) -> list[_PytreeClass]:
    """The `pytrees` that some calls use."""

    def is_copied(cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return cls.__module__ == "__main__" or getattr(module, cls.__qualname__, None) is not cls

    given = [call.target for call in calls if isinstance(call, ObjectCall)]
    classes = dict.fromkeys(cls for target in given for cls in Fingerprint(target).classes)
    if not (copied := [*filter(is_copied, classes)]):
        return []
    from jax._src.tree_util import _registry  # nothing public says how a class is put together

    return [(cls, *_registry[cls]) for cls in copied if cls in _registry]


def check_fresh(call: Call) -> None:
    """Refuses code that this process is to call itself, if its files have changed since."""
    for module in sorted(Fingerprint(call.function).modules):
        if _checksum_when_imported(module) != file_checksum(module):
            raise ValueError(
                f"the module {module} has been edited since it was imported; reload it with "
                "importlib.reload, or restart Python"
            )


def _checksum_when_imported(module: str) -> str:
    """That of its file when a sweep first met it. To reload a module gives it a new spec."""
    spec = importlib.import_module(module).__spec__
    return _imported.setdefault(id(spec), (spec, file_checksum(module)))[1]
