"""The papers' bounds, and measures of option sets and agents."""

from jaxopts.analysis.audit import Audit as Audit
from jaxopts.analysis.audit import audit as audit
from jaxopts.analysis.bounds import generic_bound as generic_bound
from jaxopts.analysis.bounds import lifelong_bound as lifelong_bound
from jaxopts.analysis.bounds import pair_bound as pair_bound
from jaxopts.analysis.bounds import phase_one_steps as phase_one_steps
from jaxopts.analysis.bounds import phase_one_tasks as phase_one_tasks
from jaxopts.analysis.bounds import phase_one_visits as phase_one_visits
from jaxopts.analysis.bounds import r_max_bound as r_max_bound
from jaxopts.analysis.bounds import simulation_bound as simulation_bound
from jaxopts.analysis.bounds import waiting_bound as waiting_bound
from jaxopts.analysis.optimality import is_epsilon_optimal as is_epsilon_optimal
from jaxopts.analysis.optimality import planning_loss as planning_loss
from jaxopts.analysis.optimality import sample_complexity as sample_complexity
from jaxopts.discovery.betweenness import betweenness_centrality as betweenness_centrality

__all__ = sorted(name for name, value in vars().items() if callable(value))
