"""Opens the domain or the saved set of a call, and finds the checksum of what it means.

That checksum covers neither a file's path nor how it was saved.
"""

import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.questions import defining_arrays
from jaxopts.domains.domain import Domain, as_domain
from jaxopts.domains.graphs import edge_costs
from jaxopts.domains.readers.map_formats import HOLE
from jaxopts.domains.readers.text_files import ParsedGraph, parse_map
from jaxopts.sweeps.spec.calls import Call
from jaxopts.sweeps.spec.names import DOMAINS, is_map, world_from
from jaxopts.sweeps.user_code.fingerprint import checksum

_MDP_FIELDS = ("successors", "probabilities", "rewards", "terminates", "available", "start")


def open_world(call: Call, base: Path) -> Domain:
    """The domain of a call, whose path is relative to `base`."""
    if isinstance(call.target, Domain | MDP):
        return _in_float32(as_domain(call.target))
    function = DOMAINS.find(base / call.name) if call.is_file else call.function
    return _in_float32(world_from(function, call.keywords, call.name, call.is_file))


def with_saved_set(part: Call, base: Path) -> Call:
    """A part with its checksum, and its set as the target, if it is a file or a given set."""
    options = OptionSet.load(base / part.name) if part.is_file else part.target
    if not isinstance(options, OptionSet):
        return part
    sha256 = checksum(defining_arrays(options))
    return part.with_(target=_in_float32(options), sha256=sha256)


def _in_float32(tree: Any) -> Any:
    """In NumPy, to travel anywhere. An object may have been built while JAX was in 64 bits."""
    return jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)), tree)


def pin_of(call: Call, world: Domain, base: Path) -> tuple[str, str]:
    """The checksum of a domain's file or plain Gymnasium table, and the text of its map.

    The call may sweep lists, and then the checksum serves all its worlds.
    """
    if not call.is_file:
        is_table = not (call.is_own or call.name in DOMAINS or call.arguments)
        return world_checksum(world) if is_table else "", ""
    if not is_map(base / call.name):
        return world_checksum(world), ""
    settings = [each.arguments for each in call.expanded()]
    with warnings.catch_warnings(action="ignore"):  # building the world gave them
        by_cost = {
            cost: parse_map(base / call.name, settings[0]["format"], cost)
            for cost in dict.fromkeys(each["cost"] for each in settings)
        }
    parsed = by_cost[settings[0]["cost"]]
    if isinstance(parsed, ParsedGraph):
        edges = edge_costs(parsed.graph, None)
        costs = [
            edge_costs(each.graph, cost).data
            for cost, each in by_cost.items()
            if cost is not None and isinstance(each, ParsedGraph)
        ]
        return checksum([edges.indptr, edges.indices, *costs]), parsed.text
    # Earlier releases read such maps as other worlds, so their results must not mix with these.
    mended = not np.isnan(parsed.rewards).all()
    mended |= (parsed.format, settings[0]["moves"]) == ("movingai", 8)
    mended |= HOLE in parsed.kinds and any(each["step_reward"] < 0 for each in settings)
    arrays: list[Any] = [parsed.kinds, np.nan_to_num(parsed.rewards, nan=np.inf), *[[]] * mended]
    return checksum(arrays), parsed.text


def world_checksum(world: Domain) -> str:
    """That of a domain's dynamics and goals."""
    arrays = [getattr(world.dynamics, name) for name in (*_MDP_FIELDS, "reward_noise")]
    if len(world.goals) or world.goal_sets is not None or world.goal_reward:
        arrays += [world.goals, world.goal_reward, world.goal_sets, world.episodic]
    if world.goal_bonus is not None or world.holes is not None:
        arrays += [[], world.goal_bonus, world.holes]
    return checksum(array for array in arrays if array is not None)
