"""The tables that hold options' policies, with a row that several options may share.

A policy is an entry for each state [T, S], or a chance for each entry [T, S, C]. An entry below A
is an action, and the entry A + i calls the i-th of the row's callees, which are later rows.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.pytrees import checked_pytree, common_type, unchecked_replace

MAX_DEPTH = 16

EMPTY = -1
"""The value of a menu entry, a slot or a pick that holds nothing. It is never used as an index."""


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Nesting:
    """Which rows each row can call.

    Attributes:
        first: [T] the row of its first callee.
        count: [T] its number of callees, which are consecutive.
        initiation: [T, S] where it can itself be called.
        depth: the most options that can run at once. Static.
        most: the most callees of any row, so that C = A + `most`. Static.
    """

    first: jax.Array
    count: jax.Array
    initiation: jax.Array
    depth: int = dataclasses.field(metadata={"static": True})
    most: int = dataclasses.field(metadata={"static": True})


class OptionTables(NamedTuple):
    """The policies, β [T, S], which is boolean if it is never left to chance, and any calls."""

    policy: jax.Array
    termination: jax.Array
    nesting: Nesting | None = None

    @property
    def stochastic(self) -> bool:
        """Whether the policies are chances."""
        return self.policy.ndim > self.termination.ndim

    @property
    def depth(self) -> int:
        """The most options that can run at once."""
        return self.nesting.depth if self.nesting else 1

    @property
    def plain(self) -> bool:
        """Whether all options are deterministic and flat."""
        return not (self.stochastic or self.nesting)

    def rows(self, which: Any) -> "OptionTables":
        """Some rows, whose callees keep their numbers."""
        return jax.tree.map(lambda table: table[which], self)


def alike(parts: Sequence[OptionTables], actions: int | None) -> list[OptionTables]:
    """The same tables in one form: all stochastic if any is, and all nested if any is."""
    nestings = [part.nesting for part in parts if part.nesting]
    depth, most = (max((getattr(n, k) for n in nestings), default=0) for k in ("depth", "most"))
    floats = [part.policy.dtype for part in parts if part.stochastic]

    def converted(part: OptionTables) -> OptionTables:
        policy, termination, nesting = part
        if nestings:
            nesting = unchecked_replace(nesting or _no_calls(termination), depth=depth, most=most)
        if floats and actions:
            if not part.stochastic:
                policy = (
                    policy[..., None].astype(jnp.int32) == jnp.arange(actions + most)[None, None]
                )
            gap = actions + most - policy.shape[-1]
            policy = jnp.pad(policy.astype(common_type(*floats)), ((0, 0), (0, 0), (0, gap)))
        return OptionTables(policy, termination, nesting)

    return [*map(converted, parts)]


def joined(first: OptionTables, second: OptionTables, actions: int | None) -> OptionTables:
    """The rows of one, and then those of the other."""
    first, second = alike([first, second], actions)
    if second.nesting:
        moved = unchecked_replace(second.nesting, first=second.nesting.first + len(first.policy))
        second = second._replace(nesting=moved)
    return jax.tree.map(
        lambda *both: jnp.concatenate(both, dtype=common_type(*both)), first, second
    )


def calling(
    own: OptionTables,
    lower: OptionTables,
    rows: jax.Array,
    initiation: jax.Array,
    actions: int | None,
) -> OptionTables:
    """Some flat tables whose callees are the `rows` [n] of `lower`, which start as given [n, S]."""
    if lower.depth == MAX_DEPTH:
        raise ValueError(f"options can be nested to a depth of {MAX_DEPTH}, and no more")
    count, sizes = len(own.policy), {"depth": lower.depth + 1, "most": len(rows)}
    callees = lower.rows(rows)
    below = callees.nesting or _no_calls(callees.termination)
    callees = callees._replace(nesting=unchecked_replace(below, initiation=initiation))
    if lower.nesting:  # the callees' own callees come last
        callees = joined(callees, lower, actions)
        assert callees.nesting is not None
        first = callees.nesting.first.at[: len(rows)].add(len(rows))
        callees = callees._replace(nesting=unchecked_replace(callees.nesting, first=first))
    calls = {
        "first": jnp.full(count, count, jnp.int32),
        "count": jnp.full(count, len(rows), jnp.int32),
    }
    nesting = unchecked_replace(_no_calls(own.termination), **calls, **sizes)
    return joined(own._replace(nesting=nesting), callees, actions)


def _no_calls(termination: jax.Array) -> Nesting:
    none: Any = np.zeros(len(termination), np.int32)
    nowhere: Any = np.zeros(termination.shape, bool)
    return Nesting(first=none, count=none, initiation=nowhere, depth=1, most=0)
