"""The papers' bounds, and measures of option sets and agents."""

from jaxopts.analysis.audit import Audit, audit
from jaxopts.analysis.bounds import (
    generic_bound,
    lifelong_bound,
    pair_bound,
    phase_one_steps,
    phase_one_tasks,
    phase_one_visits,
    r_max_bound,
    simulation_bound,
    waiting_bound,
)
from jaxopts.analysis.optimality import is_epsilon_optimal, planning_loss, sample_complexity
from jaxopts.discovery.betweenness import betweenness_centrality

__all__ = [
    "Audit",
    "audit",
    "betweenness_centrality",
    "generic_bound",
    "is_epsilon_optimal",
    "lifelong_bound",
    "pair_bound",
    "phase_one_steps",
    "phase_one_tasks",
    "phase_one_visits",
    "planning_loss",
    "r_max_bound",
    "sample_complexity",
    "simulation_bound",
    "waiting_bound",
]
