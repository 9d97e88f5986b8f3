"""A digest of what a world's states stand for, so that tables of other states aren't taken for its.

It is two 32-bit words, one for the states' labels and one for their cells. 0 means unknown.
"""

import dataclasses
import re
import zlib
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.pytrees import as_array, is_traced


def unknown_names() -> jax.Array:
    """The digest that fits any world."""
    return as_array(np.zeros(2), np.uint32)


def names_of(labels: Sequence[Hashable] | None, cells: jax.Array | None) -> jax.Array:
    """The digest of some labels and cells [S, 2], which is the same in every process."""
    words = [0, 0]
    if labels is not None:
        words[0] = zlib.crc32(_spelt(tuple(labels)).encode(errors="replace")) or 1
    if cells is not None and not is_traced(cells):
        words[1] = zlib.crc32(np.asarray(cells, "<i4").tobytes()) or 1
    return as_array(np.array(words, np.uint32))


def same_states(ours: jax.Array, theirs: jax.Array) -> jax.Array | np.bool_:
    """Whether two digests agree: on their labels if both have some, or else on their cells."""
    a, b = (x if is_traced(x) else np.asarray(x) for x in (ours, theirs))
    known, equal = (a != 0) & (b != 0), a == b
    return (known[0] & equal[0]) | (~known[0] & (~known[1] | equal[1]))


def check_states(what: str, ours: jax.Array, theirs: jax.Array) -> None:
    """Refuses digests that are known to differ."""
    if not is_traced(ours, theirs) and not same_states(ours, theirs):
        raise ValueError(
            f"{what} a world whose states have other labels or cells, so the same numbers would "
            "stand for other states"
        )


def shared_names(ours: jax.Array, theirs: jax.Array) -> jax.Array:
    """All that two digests of one world know."""
    if is_traced(ours, theirs):
        return jnp.maximum(ours, theirs)
    return as_array(np.maximum(np.asarray(ours), np.asarray(theirs)))


def _spelt(label: object) -> str:
    """Like `repr`, but free of the addresses and the order of sets, which differ by process."""
    if dataclasses.is_dataclass(label):
        label = tuple(getattr(label, f.name) for f in dataclasses.fields(label) if f.compare)
    if isinstance(label, tuple):
        return f"({','.join(map(_spelt, label))})"
    if isinstance(label, frozenset):
        return f"{{{','.join(sorted(map(_spelt, label)))}}}"
    text = repr(label.item() if isinstance(label, np.generic) else label)
    return text if isinstance(label, int | str) else re.sub(r" at 0x\w+", "", text)
