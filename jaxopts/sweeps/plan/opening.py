"""Opens the domain or the saved set of a call, and finds the checksum of what it means.

That checksum covers neither a file's path nor how it was saved.
"""

import warnings
from pathlib import Path

import jax
import numpy as np

from jaxopts.core.options import OptionSet
from jaxopts.core.options.questions import defining_arrays
from jaxopts.core.types import PyTree
from jaxopts.discovery.moving import leads_somewhere, offered
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.domains.graphs import edge_costs
from jaxopts.domains.readers.map_formats import HOLE
from jaxopts.domains.readers.text_files import ParsedGraph, parse_map
from jaxopts.sweeps.spec.calls import (
    Call,
    DomainFile,
    GivenSet,
    GymCall,
    OwnCall,
    SetFile,
    world_of,
)
from jaxopts.sweeps.user_code.fingerprint import checksum
from jaxopts.sweeps.user_code.own_code import check_fresh

_ONCE_SAMPLED_PAST = 10_000


_MDP_FIELDS = ("successors", "probabilities", "rewards", "terminates", "available", "start")


def open_world(call: Call, base: Path) -> Domain:
    """The domain of a call, whose path is relative to `base`."""
    if isinstance(call, OwnCall) and callable(call.function):
        check_fresh(call)
    return _in_float32(world_of(call, base))


def with_saved_set(part: Call, base: Path) -> Call:
    """A part with its options and their checksum, if it is a file or a given set."""
    if not isinstance(part, GivenSet):
        return part
    options = OptionSet.load(base / part.name) if isinstance(part, SetFile) else part.options
    if options is None:
        raise ValueError(f"{part.label} is only the checksum of a set; give the set itself")
    return part.with_(options=_in_float32(options), sha256=checksum(defining_arrays(options)))


def _in_float32(tree: PyTree) -> PyTree:
    """In NumPy, to travel anywhere. An object may have been built while JAX was in 64 bits."""
    return jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)), tree)


def pin_of(call: Call, world: Domain, base: Path) -> tuple[str, str]:
    """The checksum of a domain's file or plain Gymnasium table, and the text of its map.

    The call may sweep lists, and then the checksum serves all its worlds.
    """
    if not isinstance(call, DomainFile):
        is_table = isinstance(call, GymCall) and not call.arguments
        return world_checksum(world) if is_table else "", ""
    if not call.is_map:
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
    arrays = [parsed.kinds, np.nan_to_num(parsed.rewards, nan=np.inf)]
    return checksum([*arrays, []] if mended else arrays), parsed.text


def world_checksum(world: Domain) -> str:
    """That of a domain's dynamics and goals."""
    arrays = [getattr(world.dynamics, name) for name in (*_MDP_FIELDS, "reward_noise")]
    if len(world.goals) or world.goal_sets is not None or world.goal_reward:
        arrays += [world.goals, world.goal_reward, world.goal_sets, world.episodic]
    if world.goal_bonus is not None or world.holes is not None:
        arrays += [[], world.goal_bonus, world.holes]
    return checksum(array for array in arrays if array is not None)


def revision_of(part: Call, world: Domain) -> int:
    """0 if a built-in method gave the same sets in version 0.2, or else 1, to keep them apart."""
    match part.name:
        case "searched":
            return 1
        case "betweenness" | "learnt-betweenness" | "reward-respecting":
            return int(world.num_states > _ONCE_SAMPLED_PAST and not part.arguments.get("exact"))
        case "moving" | "repeat" | "doors" if part.arguments.get("prune", True):
            moves = leads_somewhere(graph_of(world))
            stays = np.asarray(world.dynamics.available) & ~moves & moves.any(axis=1, keepdims=True)
            return int((stays & offered(world, prune=True)).any())
    return 0
