"""Learners, and what it takes to write one."""

from jaxopts.engine.agent import Agent, Experience, Setting
from jaxopts.agents.model_based.bernstein_r_max import BernsteinRMax
from jaxopts.agents.covering_eigenoptions import CoveringEigenoptions
from jaxopts.agents.model_based.dyna_q import DynaQ
from jaxopts.agents.model_based.e3 import E3
from jaxopts.agents.exploring_q import ExploringQ
from jaxopts.agents.ez_greedy_q import EzGreedyQ
from jaxopts.agents.hierarchical_q import HierarchicalQ
from jaxopts.agents.interrupting_q import InterruptingQ
from jaxopts.agents.intra_option_q import IntraOptionQ
from jaxopts.agents.model_based.lifelong_r_max import IncrementalRMax, InformedRMax
from jaxopts.agents.macro_q import MacroQ
from jaxopts.agents.option_critic import OptionCritic
from jaxopts.agents.model_based.r_max import RMax
from jaxopts.engine.rows import epsilon_greedy, state_value
from jaxopts.agents.small_world_q import SmallWorldQ
from jaxopts.engine.step import RunState

__all__ = [
    "E3",
    "Agent",
    "BernsteinRMax",
    "CoveringEigenoptions",
    "DynaQ",
    "Experience",
    "ExploringQ",
    "EzGreedyQ",
    "HierarchicalQ",
    "IncrementalRMax",
    "InformedRMax",
    "InterruptingQ",
    "IntraOptionQ",
    "MacroQ",
    "OptionCritic",
    "RMax",
    "RunState",
    "Setting",
    "SmallWorldQ",
    "epsilon_greedy",
    "state_value",
]
