"""Looks up a Gymnasium environment by its ID."""

import warnings
from typing import Any

import numpy as np

from jaxopts.core.checks import missing_extra
from jaxopts.core.mdp import MDP
from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import DISCOUNT


def gym_domain(name: str, /, **arguments: Any) -> Domain:
    """The domain whose only task is the table of `make(name, **arguments)`. A grid's has a map."""
    try:
        import gymnasium
    except ImportError:
        raise missing_extra(f"gym:{name}", "gym") from None
    if "max_episode_steps" in arguments:
        raise ValueError(f"gym:{name}: a table has no max_episode_steps; give an episode_limit")
    spelt = {known.lower(): known for known in gymnasium.registry}.get(name.lower(), name)
    try:
        with warnings.catch_warnings(action="ignore"):
            wrapped = gymnasium.make(spelt, **arguments)
        dynamics = MDP.from_gymnasium(wrapped, discount=DISCOUNT)
    except (gymnasium.error.Error, ImportError, LookupError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())
        problem = f"it knows no {problem}" if isinstance(error, KeyError) else problem
        raise ValueError(f"gym:{name}: {problem}") from None
    env = wrapped.unwrapped
    shape = getattr(env, "shape", np.shape(getattr(env, "desc", ())))
    if len(shape) != 2 or shape[0] * shape[1] != dynamics.num_states:
        return Domain(dynamics=dynamics)
    return Domain(dynamics=dynamics, cells=np.argwhere(np.ones(shape)), shape=tuple(shape))
