"""Reads the transition table of a Gymnasium environment. It needs no import of Gymnasium."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxopts.core.checks import refuse_where


def outcomes_from_gymnasium(env: Any) -> dict[str, Any]:
    """The arguments of `MDP` for a table P[state][action] of (chance, successor, reward, end)."""
    layers = [env]
    while hasattr(layers[-1], "env"):  # a wrapper's own attribute comes before the wrapped one
        layers.append(layers[-1].env)
    layers.append(getattr(env, "unwrapped", env))

    def outermost(name: str) -> Any:
        return next((getattr(each, name) for each in layers if hasattr(each, name)), None)

    given = env if isinstance(env, Mapping | list) else outermost("P")
    if given is None:
        raise ValueError(
            f"{type(layers[-1]).__name__} has no transition table P; environments that have one "
            "include FrozenLake, CliffWalking and Taxi"
        )
    if outermost("fickle_passenger") and given is getattr(layers[-1], "P", None):
        raise ValueError("Taxi's table P leaves out its fickle passenger, so it would be wrong")
    try:
        rows = {
            (int(s), int(a)): np.array([outcome[:4] for outcome in row], float).reshape(len(row), 4)
            for s, actions in _items(given)
            for a, row in _items(actions)
            if len(row)
        }
    except (TypeError, ValueError):
        raise ValueError(
            "the table P[state][action] must number its states and actions, and list outcomes as "
            "(probability, next state, reward, terminated)"
        ) from None
    states = len(given)
    if not rows or not all(0 <= state < states and action >= 0 for state, action in rows):
        raise ValueError("the table P must number its states and actions from 0, without gaps")
    owner_space = next((getattr(x, "action_space", None) for x in layers if hasattr(x, "P")), None)
    actions = max(1 + max(a for _, a in rows), getattr(owner_space, "n", 0))
    table = np.zeros((states, actions, max(map(len, rows.values())), 4))
    available = np.zeros(table.shape[:2], bool)
    for pair, row in rows.items():
        table[pair][: len(row)], available[pair] = row, True
    refuse_where(table[..., 1] % 1 != 0, table[..., 1], ("state", "action"), "{} is not a state")
    start = outermost("initial_state_distrib")
    if given is not getattr(layers[-1], "P", given) and np.shape(start) != (states,):
        start = None  # it belongs to the wrapped environment's table
    return {
        "probabilities": table[..., 0],
        "successors": table[..., 1].astype(int),
        "rewards": table[..., 2],
        "terminates": table[..., 3] != 0,
        "available": available,
        "start": start,
    }


def _items(table: Any) -> Any:
    return table.items() if hasattr(table, "items") else enumerate(table)
