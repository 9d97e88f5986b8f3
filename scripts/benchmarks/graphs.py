"""Betweenness beside networkx on one core, and the graph methods' memory on large maps."""

import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from commands import command
from timing import race

import jaxopts as jo

world, graph = jo.domains.open_grid(50, 50), nx.grid_2d_graph(50, 50)
contenders = {
    "ours": lambda: jo.analysis.betweenness_centrality(world) / 2,
    "networkx": lambda: [*nx.betweenness_centrality(graph, normalized=False).values()],
}
ours, peer = race(contenders, rounds=1).values()
np.testing.assert_allclose(ours.result, peer.result)
print(f"\nExact betweenness on 50 × 50: {ours.warm:.2f} s, {peer.warm / ours.warm:.0f}× networkx")

for method, side in (("betweenness", 100), ("eigenoptions", 160), ("covering", 160)):
    with tempfile.TemporaryDirectory() as scratch:
        grid = "open-grid", "--rows", side, "--cols", side
        cost = command("discover", *grid, "--method", method, "--no-audit", cache=Path(scratch))
    print(f"{method:14}{side} × {side}{cost.seconds:5.0f} s{cost.memory / 1e6:7,.0f} MB")
