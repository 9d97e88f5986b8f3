"""Option discovery. Every method is `f(key, world, **parameters)` and gives an `OptionSet`."""

from jaxopts.discovery.betweenness import betweenness
from jaxopts.discovery.covering import covering
from jaxopts.discovery.diffusion import diffusion
from jaxopts.discovery.doors import doors
from jaxopts.discovery.eigenoptions import eigenoptions
from jaxopts.discovery.experience import learnt_betweenness, learnt_small_world
from jaxopts.discovery.lifelong.hand_coded import hand_coded
from jaxopts.discovery.lifelong.pac import pac, pruned
from jaxopts.discovery.lifelong.policy_blocks import policy_blocks
from jaxopts.discovery.louvain import louvain
from jaxopts.discovery.moving import moving
from jaxopts.discovery.planning_time import planning_time
from jaxopts.discovery.repeat import repeat
from jaxopts.discovery.reward_respecting import reward_respecting
from jaxopts.discovery.search.searched import searched
from jaxopts.discovery.small_world import neighbour, random, small_world
from jaxopts.discovery.subgoals import subgoals
from jaxopts.discovery.successor import successor

__all__ = [
    "betweenness",
    "covering",
    "diffusion",
    "doors",
    "eigenoptions",
    "hand_coded",
    "learnt_betweenness",
    "learnt_small_world",
    "louvain",
    "moving",
    "neighbour",
    "pac",
    "planning_time",
    "policy_blocks",
    "pruned",
    "random",
    "repeat",
    "reward_respecting",
    "searched",
    "small_world",
    "subgoals",
    "successor",
]
