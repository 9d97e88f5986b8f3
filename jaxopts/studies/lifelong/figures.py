"""The picture of a set in the maze."""

import numpy as np
from matplotlib.figure import Figure

from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.domains.domain import Domain
from jaxopts.plots.chart import Chart
from jaxopts.plots.maps import SHADES
from jaxopts.plots.option_paths import draw_ends
from jaxopts.plots.style import canvas, figure_of, name_panel


def choices(world: Domain, options: OptionSet, title: str) -> Figure:
    """The primitives on offer, beside an arrow from each start of an option to its end."""
    chart, menu = Chart(world), np.asarray(options.menu)
    is_goal = np.isin(chart.ground, world.goals) & (len(world.goals) < world.num_states / 2)
    with canvas(None, chart.size(1), 2) as (left, right):
        for axes, name in (
            (left, "Primitive actions"),
            (right, "Options, to their likeliest ends"),
        ):
            chart.paint(axes, chart.ground, is_goal, **SHADES)
            name_panel(axes, name)
        states, actions = np.nonzero(world.dynamics.available & options.primitives)
        chart.point(left, states, actions, "black", spokes=True)
        draw_ends(right, chart, options, menu[menu != EMPTY], np.nonzero(menu != EMPTY)[0])
        figure_of(left).suptitle(title)
    return figure_of(left)
