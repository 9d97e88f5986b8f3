"""The maps of the skills study. S is a start, G a goal, and a step that lands on ~ pays −1."""

import numpy as np

from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import Layout, grid_domain

# The walls of "xu_four_rooms" in Joshua Evans's BaRL_Envs (MIT licence).
LOUVAIN_ROOMS = """
#############
#......#....#
#......#....#
#...........#
#......#....#
#......#....#
###.######.##
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
#############
"""

# These two follow second-hand descriptions of the worlds of Sutton et al. (2023).
TWO_ROOMS = """
###############
#.~~~~.#......#
#.~~~~.#......#
#S~~~~........#
#.~~~~.#......#
#.~~~~.#......#
#......#..G...#
###############
"""

FOUR_ROOMS = """
#############
#.....#.....#
#.....#.....#
#...........#
#S....#.....#
#.....#.....#
##.####.....#
#.~~~.###.###
#.~~~.#.....#
#.~~~.#G....#
#.~~~.......#
#.....#.....#
#############
"""


def world_of_map(text: str, success: float = 1, step_reward: float = 0) -> Domain:
    """The world of a map, whose goals pay 1 on top of the step."""
    cells = np.array([list(line) for line in text.split()])
    layout = Layout(
        free=cells != "#", starts=cells == "S", goals=cells == "G", bonuses=-1.0 * (cells == "~")
    )
    return grid_domain(layout, success, 4, "others", step_reward, 1 + step_reward)
