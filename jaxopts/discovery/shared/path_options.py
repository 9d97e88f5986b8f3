"""What the methods that give path options have in common."""

import functools

import jax
import numpy as np

from jaxopts.core.checks import check_limit, check_name
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.menus import build_menu
from jaxopts.core.options.option_set import from_tables
from jaxopts.core.pytrees import on_host, remembering
from jaxopts.graph.paths import RULES, path_policies, policy_dtype

_MAX_TABLE_ENTRIES = 2**30
_remembered_paths = remembering(path_policies)


def check_rule(rule: str) -> None:
    """Refuses an unknown path-policy rule."""
    check_name("rule", rule, RULES)


def check_table_size(paths: int, mdp: MDP) -> None:
    """Refuses tables with a row for each path that would not fit in memory."""
    size = f"{paths:,} options over {mdp.num_states:,} states are"
    check_limit(paths * mdp.num_states, _MAX_TABLE_ENTRIES, size, "table entries; ask for fewer")


def check_world_size(name: str, mdp: MDP, most: int) -> None:
    """Refuses a world that is too large for the method `name`."""
    check_limit(mdp.num_states, most, f"{mdp.num_states:,} states are", f"for {name}")


def paths_to(
    mdp: MDP, targets: np.ndarray, rule: str, starts: np.ndarray | None = None
) -> OptionSet:
    """An option to each target, from its one of `starts`, or else from wherever it can be reached.

    An option that could start nowhere is left out.
    """
    check_table_size(len(targets), mdp)
    policy, stops = path_policies(mdp, targets, rule)
    initiation = ~stops
    if starts is not None:
        initiation &= np.arange(mdp.num_states) == starts[:, None]
    return option_rows(mdp, initiation, policy, stops)


def option_rows(
    mdp: MDP,
    initiation: np.ndarray,
    policy: np.ndarray,
    termination: np.ndarray,
    primitives: np.ndarray | bool = True,
) -> OptionSet:
    """The set with an option for each row of some tables [O, S], if it can start somewhere."""
    kept = initiation.any(axis=1)
    menu, rows = build_menu(initiation[kept]), np.arange(kept.sum())
    tables = policy[kept].astype(policy_dtype(mdp), copy=False), termination[kept]
    return from_tables(menu, rows, *tables, actions=mdp.num_actions, primitives=primitives)


def round_trips(mdp: MDP, pairs: list[tuple[int, int]], count: int, rule: str) -> OptionSet:
    """Up to `count` options: to the first state of each pair from its second, and back."""
    ends = np.array(pairs, int).reshape(-1, 2)
    return paths_to(mdp, ends.ravel()[:count], rule, ends[:, ::-1].ravel()[:count])


def path_tables(
    mdp: MDP, targets: jax.Array | np.ndarray, rule: str
) -> tuple[jax.Array, jax.Array]:
    """The policy and termination tables [T, S] of the paths to `targets`."""
    shape = (len(targets), mdp.num_states)
    shapes = (jax.ShapeDtypeStruct(shape, policy_dtype(mdp)), jax.ShapeDtypeStruct(shape, bool))
    return on_host(functools.partial(_remembered_paths, rule=rule), shapes, mdp, targets)
