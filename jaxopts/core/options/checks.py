"""Checks of the arrays from which an option set is built."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.checks import check_shape, refuse_where
from jaxopts.core.mdp import SUM_TOLERANCE
from jaxopts.core.options.tables import OptionTables
from jaxopts.core.pytrees import as_array, common_type, is_traced

PLACE = ("option", "state")


def checked_tables(initiation: jax.Array, policy: Any, termination: Any) -> OptionTables:
    """Flat tables with a row for each option."""
    if initiation.ndim != 2 or not initiation.shape[1]:
        raise ValueError(f"initiation must have the shape [O, S], not {list(initiation.shape)}")
    check_shape("termination", termination, initiation.shape, "[O, S]")
    if not is_traced(termination):
        valid = (termination >= 0) & (termination <= 1)
        refuse_where(~valid, termination, PLACE, "termination {:g} is not a probability")
    termination = as_array(termination)
    if termination.dtype != bool:
        termination = as_array(termination, common_type(termination, float))
    if policy.ndim == 3:
        if policy.shape[:2] != initiation.shape or not policy.shape[2]:
            wanted = "[O, S, A] = [{}, {}, A]".format(*initiation.shape)
            raise ValueError(f"policy must have the shape {wanted}, not {list(policy.shape)}")
        return OptionTables(_chances(policy), termination)
    check_shape("policy", policy, initiation.shape, "[O, S]")
    if is_traced(policy):
        return OptionTables(_actions(policy), termination)
    valid = (policy >= 0) & (policy < np.int64(2**31)) & (policy == policy.round())
    refuse_where(~valid, policy, PLACE, "policy {} is not an action")
    return OptionTables(as_array(policy, np.int32), termination)


def check_entries(tables: OptionTables, rows: jax.Array, actions: int) -> None:
    """Refuses a concrete policy that names neither an action nor a callee."""
    if tables.stochastic or is_traced(tables.policy, tables.nesting, rows):
        return
    policy = np.asarray(tables.policy)
    if policy.max(initial=0) < np.int32(actions):
        return
    problem, limits = f"action {{}} is not among the {actions} actions", np.int32(actions)
    if tables.nesting:  # its rows that are only called are checked too, and come last
        rows = np.append(rows, np.arange(len(policy)))  # type: ignore[assignment]
        limits = actions + np.asarray(tables.nesting.count)[rows, None]
        problem = f"entry {{}} is neither among the {actions} actions nor an option that it calls"
    refuse_where(policy[np.asarray(rows)] >= limits, policy[np.asarray(rows)], PLACE, problem)


def _chances(policy: Any) -> jax.Array:
    if not is_traced(policy):
        valid = np.isfinite(policy) & (policy >= 0)
        refuse_where(~valid, policy, (*PLACE, "action"), "policy {:g} is not a probability")
        sums = policy.sum(axis=-1, dtype=np.float64)
        wrong = (abs(sums - 1) > SUM_TOLERANCE) & (sums > 0)
        refuse_where(wrong, sums, PLACE, "the policy's probabilities sum to {:g}, not 1")
    policy = as_array(policy)
    return as_array(
        policy, common_type(policy, float if policy.dtype.kind in "biu" else np.float32)
    )


@jax.custom_jvp
def _actions(policy: jax.Array) -> jax.Array:
    """A traced policy's actions. An entry that is none becomes one that no MDP has."""
    actions = policy.astype(jnp.int32)
    is_action = (actions >= 0) & (actions.astype(policy.dtype) == policy)
    return jnp.where(is_action, actions, np.iinfo(np.int32).max)


@_actions.defjvp
def _(*_: Any) -> Any:
    raise ValueError(
        "policy holds the numbers of actions, so it has no derivative; give probabilities [O, S, A]"
    )
