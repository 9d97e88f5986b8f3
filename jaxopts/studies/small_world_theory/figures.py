"""The figures of the theorem and the lemma, and Figures 2 and 3."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxopts.core.options import OptionSet
from jaxopts.domains.built_in.taxi import taxi
from jaxopts.domains.domain import Domain
from jaxopts.graph.betweenness import centrality, local_maxima
from jaxopts.graph.distances import adjacency
from jaxopts.plots.chart import Chart, draw_jumps
from jaxopts.plots.comparison import Series, compare
from jaxopts.studies.small_world_theory.hops import Hops, Lattice
from jaxopts.studies.small_world_theory.value_gaps import C1, K1, K2, Grid

_PADS = "RGYB"
_SHOWN_GOAL = (7, 9)


def routing(hops: Hops, noisy: bool) -> Figure:
    """Hops against (ln |V|)², on logarithmic axes, where the theorem's bound has a slope of 1."""
    panels: dict[str, dict[str, list[Lattice]]] = {}
    for lattice in hops:
        if (lattice.success < 1) == noisy:
            title = "Open grid with noisy moves" if noisy else f"Dimension {lattice.dimensions}"
            label = f"r = {lattice.r:g}, MDP" if lattice.simulated else f"r = {lattice.r:g}"
            label = "r = D, ε-greedy" if lattice.epsilon else label
            panels.setdefault(title, {}).setdefault(label, []).append(lattice)
    series = {
        title: [
            Series(
                label,
                [lattice.log_squared for lattice in lattices],
                [hops[lattice] for lattice in lattices],
            )
            for label, lattices in lines.items()
        ]
        for title, lines in panels.items()
    }
    return compare(series, "(ln |V|)²", "Decisions" if noisy else "Hops", log="xy")


def value_gaps(grid: Grid) -> Figure:
    """The gaps between their bounds, and a map of the states that break the lower one."""
    goal, chart = grid.world.state_at(*_SHOWN_GOAL), Chart(grid.world)
    pairs, distances = grid.pairs(goal), np.arange(grid.distance.max() + 1)
    picture = Figure(figsize=(9, 3.8))
    left, right = picture.subplots(1, 2, width_ratios=(1.3, 1))
    for chosen, colour, label in (
        (~pairs.below, "0.8", "other pairs"),
        (pairs.below, "#D55E00", "below the lower bound"),
        (pairs.on_the_way, "#0072B2", "v on the way to the goal"),
    ):
        points = np.unique([pairs.distance[chosen], pairs.gap[chosen].round(2)], axis=1)
        left.scatter(*points, s=3, color=colour, label=label, rasterized=True)
    left.plot(distances, K2 * distances, "k--", label="upper bound")
    left.plot(distances, K1 * distances - C1, "k", label="lower bound")
    left.set(xlabel="Distance from u to v", ylabel="|log V(u) − log V(v)|", ylim=(0, 5))
    left.legend(markerscale=3, loc="upper right")
    image = chart.paint(right, chart.layers[0], 100 * pairs.below.mean(axis=1), cmap="Oranges")
    chart.mark(right, np.array([goal]))
    picture.colorbar(image, label="States v that break it with this u, %")
    picture.suptitle(
        "Lemma 1: states far apart, but equally far from the goal, break its lower bound"
    )
    return picture


def taxi_graph() -> Figure:
    """A 5 × 5 map for each passenger and destination, around the state "delivered"."""
    world, figure = taxi(), Figure(figsize=(7.6, 7))
    graph, axes = adjacency(world.dynamics), figure.subplots()
    layers = [(rider, end) for rider in range(5) for end in range(4) if rider != end]
    places = np.zeros(world.num_states, complex)
    for (rider, end), states in zip(layers, Chart(world).layers, strict=True):
        aboard, fan = rider == 4, rider - (rider > end) - 1
        angle = np.pi / 4 + np.pi / 2 * end + (0 if aboard else np.pi / 6 * fan)
        centre = (7 if aboard else 16) * np.exp(1j * angle)
        places[states] = centre + (np.asarray(world.cells)[states] - 2) @ [-1j, 1]
        name = f"{'aboard' if aboard else _PADS[rider]} → {_PADS[end]}"
        axes.text(centre.real, centre.imag + 2.6, name, ha="center", size=8)
    points, scores = np.column_stack([places.real, places.imag]), centrality(graph)
    edges = points[np.column_stack(graph.nonzero())]
    far = np.linalg.norm(edges[:, 0] - edges[:, 1], axis=1) > 1.5
    axes.add_collection(LineCollection(list(edges), colors=np.where(far, "#56B4E9", "0.5"), lw=0.7))
    dots = axes.scatter(places.real, places.imag, s=14, c=scores, zorder=2)
    maxima = places[local_maxima(graph, scores)]
    axes.scatter(maxima.real, maxima.imag, s=60, facecolors="none", edgecolors="#D55E00", zorder=3)
    axes.text(0, -1.3, "delivered", ha="center", size=8)
    axes.set(aspect=1, title="Taxi's state graph; blue edges pick up or drop off")
    axes.set_axis_off()
    figure.colorbar(dots, label="Betweenness (local maxima are ringed)", shrink=0.5)
    return figure


def preferred_options(world: Domain, goal: int, options: OptionSet, q: np.ndarray) -> Figure:
    """The path options that are a trained agent's best choice in their state."""
    states = np.flatnonzero(q.argmax(axis=1) >= world.num_actions)
    targets = np.asarray(options.termination).argmax(axis=1)[np.asarray(options.menu)[states, 0]]
    chart, figure = Chart(world), Figure(figsize=(6, 5))
    axes = figure.subplots()
    image = chart.paint(axes, chart.layers[0], q.max(axis=1), cmap="YlOrBr")
    draw_jumps(axes, chart.cells[states], chart.cells[targets])
    chart.mark(axes, np.array([goal]))
    axes.set_title(f"The {len(states)} options that MacroQ prefers after 40,000 steps")
    figure.colorbar(image, label="Learnt value", shrink=0.7)
    return figure
