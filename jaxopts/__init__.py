"""A batched JAX simulator for tabular reinforcement learning with options."""

from typing import TYPE_CHECKING

from jaxopts._lazy import lazy_names
from jaxopts._version import __version__

if TYPE_CHECKING:
    from jaxopts import agents, analysis, discovery, domains, plots, records, sweeps
    from jaxopts.analysis.lifelong import LifelongRun, learn_lifelong
    from jaxopts.core.mdp import MDP
    from jaxopts.core.options import OptionSet
    from jaxopts.core.stepping import reset, step
    from jaxopts.discovery.lifelong.family import explore
    from jaxopts.domains.domain import Domain
    from jaxopts.engine.learn import learn
    from jaxopts.engine.rollout import Trajectory, rollout
    from jaxopts.engine.run import Run
    from jaxopts.planning.asynchronous import solve_asynchronously
    from jaxopts.planning.option_model import OptionModel, backup, option_model
    from jaxopts.planning.solve import Plan, evaluate, solve

__all__ = [
    "MDP",
    "Domain",
    "LifelongRun",
    "OptionModel",
    "OptionSet",
    "Plan",
    "Run",
    "Trajectory",
    "__version__",
    "agents",
    "analysis",
    "backup",
    "discovery",
    "domains",
    "evaluate",
    "explore",
    "learn",
    "learn_lifelong",
    "option_model",
    "plots",
    "records",
    "reset",
    "rollout",
    "solve",
    "solve_asynchronously",
    "step",
    "sweeps",
]

# JAX is imported on first use, so that `jaxopts --help` answers at once.
__getattr__ = lazy_names(
    __name__,
    {
        name: name
        for name in ("agents", "analysis", "discovery", "domains", "plots", "records", "sweeps")
    }
    | {"MDP": "core.mdp", "OptionSet": "core.options", "Domain": "domains.domain"}
    | {"explore": "discovery.lifelong.family", "solve_asynchronously": "planning.asynchronous"}
    | dict.fromkeys(("reset", "step"), "core.stepping")
    | dict.fromkeys(("Trajectory", "rollout"), "engine.rollout")
    | {"Run": "engine.run", "learn": "engine.learn"}
    | dict.fromkeys(("LifelongRun", "learn_lifelong"), "analysis.lifelong")
    | dict.fromkeys(("OptionModel", "backup", "option_model"), "planning.option_model")
    | dict.fromkeys(("Plan", "evaluate", "solve"), "planning.solve"),
)


def __dir__() -> list[str]:
    return __all__
