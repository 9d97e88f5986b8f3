"""The sets among which `searched` chooses: what goes into one, and which others are like it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxopts.core.options import OptionSet
from jaxopts.discovery.betweenness import betweenness
from jaxopts.discovery.covering import covering
from jaxopts.discovery.diffusion import diffusion
from jaxopts.discovery.doors import doors
from jaxopts.discovery.eigenoptions import eigenoptions
from jaxopts.discovery.louvain import louvain, louvain_by_level
from jaxopts.discovery.moving import leads_somewhere, offered
from jaxopts.discovery.repeat import repeat
from jaxopts.discovery.shared.path_options import option_rows
from jaxopts.discovery.successor import successor
from jaxopts.domains.domain import Domain

MAX_OPTIONS = 128

_METHODS = (
    partial(repeat, beta=0.0, prune=False),
    partial(doors, prune=False),
    betweenness,
    partial(eigenoptions, count=4),
    partial(eigenoptions, count=8),
    covering,
    partial(successor, count=4),
    partial(successor, count=8),
    diffusion,
    partial(louvain, nested=False),
)
_STICKINESS = (0.0, 0.05, 0.1, 0.2)
_RESTLESSNESS = (0.0, 0.1)
_FEW_OPTIONS = 8
"""The options of a candidate with no more than this are pruned one by one."""


class Part(NamedTuple):
    """A candidate set's options but for the `dropped` ones, with a β of at least `restlessness`."""

    candidate: int
    restlessness: float = 0.0
    dropped: tuple[int, ...] = ()


class Recipe(NamedTuple):
    """How to put a set together.

    Attributes:
        stickiness: if it is positive, each action that leads somewhere gets an option that repeats
            it with this chance after every step, and that replaces it if options may.
        pruned: whether the actions that lead nowhere are left out.
        parts: the options from other methods.
        bare: whether actions are offered only in the states where none of those can start.
    """

    stickiness: float = 0.0
    pruned: bool = True
    parts: tuple[Part, ...] = ()
    bare: bool = False


class Pool:
    """The candidate sets of a world. They come from its graph, so none of them knows a goal.

    Unless options may `replace` actions, every set offers at least the actions of `moving`.
    """

    def __init__(self, key: jax.Array, world: Domain, replace: bool) -> None:
        self._replacing = replace
        self._mdp, self._going = world.dynamics, leads_somewhere(world.dynamics)
        self._useful = offered(world, prune=True)
        sets = louvain_by_level(key, world) + [method(key, world) for method in _METHODS]
        self._tables = [
            [np.asarray(table) for table in (each.initiation, each.policy, each.termination)]
            for each in sets
            if 0 < each.num_options <= MAX_OPTIONS
        ]

    def set_of(self, recipe: Recipe) -> OptionSet:
        """The set that a recipe describes, with its sticky actions first."""
        rows, acting = [], np.ones((self._mdp.num_states, 1), bool)
        for candidate, restlessness, dropped in recipe.parts:
            starts, policy, beta = (np.delete(t, [*dropped], 0) for t in self._tables[candidate])
            rows.append((starts, policy, np.maximum(beta, restlessness)))
            acting[starts.any(axis=0) & recipe.bare] = False
        going, chance = self._going.T & (recipe.stickiness > 0), recipe.stickiness
        sticky = going & acting.T, np.indices(going.shape)[0], np.where(going, 1 - chance, 1)
        starts, policy, beta = map(np.concatenate, zip(sticky, *rows, strict=True))
        primitives = self._useful if recipe.pruned else True
        if self._replacing:
            primitives = primitives & acting & ~going.T
        return option_rows(self._mdp, starts, policy, beta.astype(np.float32), primitives)

    def changes(self, recipe: Recipe) -> Iterator[Recipe]:
        """The recipes that differ from one in at most one choice."""
        yield from (recipe._replace(stickiness=each) for each in _STICKINESS)
        yield recipe._replace(pruned=not recipe.pruned)
        if self._replacing:
            yield recipe._replace(bare=bool(recipe.parts) and not recipe.bare)
        own = {part.candidate: part for part in recipe.parts}
        for candidate, (starts, _, _) in enumerate(self._tables):
            others = [part for part in recipe.parts if part.candidate != candidate]
            part = own.get(candidate, Part(candidate))
            forms = [[part._replace(restlessness=each)] for each in _RESTLESSNESS] + [[]]
            if candidate in own and len(starts) <= _FEW_OPTIONS:
                left = set(range(len(starts))) - set(part.dropped)
                forms += [[part._replace(dropped=tuple(sorted({*part.dropped, n})))] for n in left]
            yield from (recipe._replace(parts=tuple(sorted(others + form))) for form in forms)
