"""Opens the domains and the saved options that a spec names, and pins them by checksum.

A checksum covers a file's meaning, not its path or how it was saved.
"""

import warnings
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from jaxopts.core.checks import check_number, naming
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet, tables
from jaxopts.core.pytrees import unchecked_replace
from jaxopts.domains.domain import Domain, as_domain, task_names
from jaxopts.domains.graphs import ParsedGraph
from jaxopts.domains.maps import parse_map
from jaxopts.registry.calls import Call
from jaxopts.registry.fingerprint import checksum
from jaxopts.registry.names import DOMAINS, is_map, world_from
from jaxopts.sweeps.experiment import MAX_RUNS, Experiment, World, check_size
from jaxopts.sweeps.sources import GOALS, run_words
from jaxopts.sweeps.spec import Spec

_MDP_FIELDS = ("successors", "probabilities", "rewards", "terminates", "available", "start")


def opened(spec: Spec, base: Path) -> tuple[Experiment, dict[str, Domain]]:
    """A spec's experiment, and each of its domains by identity. Paths are relative to `base`."""
    check_size(spec)
    domains, worlds, texts, fingerprints = [], {}, [], {}
    for domain in spec.domain:
        built = {}
        for call in domain.expanded():
            with naming("[domain]"):
                built[call.identity] = call, _world(call, base)
        sha256, text = _pin(*next(iter(built.values())), base)
        domains.append(domain.with_(sha256=sha256))
        texts += [text] * bool(text)
        for call, world in built.values():
            worlds[identity := call.with_(sha256=sha256).identity] = world
            if not sha256 and call.name not in DOMAINS:
                fingerprints[identity] = {f"the domain {call.label}": _world_checksum(world)}
    spec = msgspec.structs.replace(spec, domain=tuple(domains))
    experiment = Experiment(
        spec=spec.with_parts(lambda part: _saved_set(part, base)),
        # By way of text, so that float32's 0.9 is 0.9.
        worlds={
            identity: World(len(task_names(world)), float(str(np.asarray(world.dynamics.discount))))
            for identity, world in worlds.items()
        },
        fingerprints=fingerprints,
        map_text="\n".join(texts) or None,
    )
    if (runs := int(np.prod(experiment.shape, dtype=object))) > MAX_RUNS:
        raise ValueError(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,} in one sweep; "
            "lower seeds or tasks, or split the lists over several specs"
        )
    return experiment, worlds


def tasks_of(spec: Spec, world: Domain) -> tuple[Domain, np.ndarray]:
    """The domain in which a spec's tasks are found, and the `task_names` [tasks] of those."""
    names = task_names(world)
    if isinstance(spec.tasks, str):  # all
        return world, names
    if isinstance(spec.tasks, int):
        return world, names[
            run_words(spec.seed, GOALS, 0, np.arange(spec.tasks), 0)[:, 0] % len(names)
        ]
    by_row = world.goal_sets is not None
    with naming("tasks"):
        if by_row and not all(isinstance(goal, int) for goal in spec.tasks):
            raise ValueError("a task of this domain has several goals; give its row of goal_sets")
        chosen = [goal if isinstance(goal, int) else world.state_at(*goal) for goal in spec.tasks]
        check_number("a goal", chosen, 0, (len(names) if by_row else world.num_states) - 1)
        if len(set(chosen)) < len(chosen):
            raise ValueError("a goal is listed twice; for more runs of it, raise seeds")
    goals = np.array(chosen, np.int32)
    return world if by_row else unchecked_replace(world, goals=goals), goals


def _world(call: Call, base: Path) -> Domain:
    if isinstance(call.target, Domain | MDP):
        return _in_float32(as_domain(call.target))
    function = DOMAINS.find(base / call.name) if call.is_file else call.function
    return _in_float32(world_from(function, call.keywords, call.name, call.is_file))


def _in_float32(tree: Any) -> Any:
    """In NumPy, to travel anywhere. An object may have been built while JAX was in 64 bits."""
    return jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)), tree)


def _pin(call: Call, world: Domain, base: Path) -> tuple[str, str]:
    """The checksum of a domain's file or plain Gymnasium table, and the text of its map."""
    if not call.is_file:
        is_table = not (call.is_own or call.name in DOMAINS or call.arguments)
        return _world_checksum(world) if is_table else "", ""
    if not is_map(base / call.name):
        return _world_checksum(world), ""
    with warnings.catch_warnings(action="ignore"):  # building the world gave them
        parsed = parse_map(base / call.name, call.arguments["format"])
    if isinstance(parsed, ParsedGraph):
        return checksum([parsed.edges.indptr, parsed.edges.indices]), parsed.text
    # Release 0.1 read such maps as other worlds, so its results must not mix with these.
    mended = not np.isnan(parsed.rewards).all()
    mended |= (parsed.format, call.arguments["moves"]) == ("movingai", 8)
    arrays: list[Any] = [parsed.kinds, np.nan_to_num(parsed.rewards, nan=np.inf), *[[]] * mended]
    return checksum(arrays), parsed.text


def _world_checksum(world: Domain) -> str:
    arrays = [getattr(world.dynamics, name) for name in (*_MDP_FIELDS, "reward_noise")]
    if len(world.goals) or world.goal_sets is not None or world.goal_reward:
        arrays += [world.goals, world.goal_reward, world.goal_sets, world.episodic]
    return checksum(array for array in arrays if array is not None)


def _saved_set(part: Call, base: Path) -> Call:
    options = OptionSet.load(base / part.name) if part.is_file else part.target
    if not isinstance(options, OptionSet):
        return part
    sha256 = checksum([options.menu, *tables(options), options.primitives])
    return part.with_(target=_in_float32(options), sha256=sha256)
