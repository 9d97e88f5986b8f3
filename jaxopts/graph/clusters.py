"""Groups of states: clusters by their edges or by a vector for each, and rooms with doors."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxopts.core.checks import check_limit
from jaxopts.graph.distances import undirected

_MAX_ROUNDS = 100

_MAX_PAIRS = 2**27


def louvain_levels(graph: sparse.csr_array, resolution: float, seed: int) -> list[np.ndarray]:
    """Each state's cluster [S] after each pass of Louvain (Blondel et al. 2008), undirected."""
    import networkx as nx  # slow to import, and few methods need it

    edges, levels = nx.from_scipy_sparse_array(undirected(graph)), []
    for clusters in nx.community.louvain_partitions(edges, resolution=resolution, seed=seed):
        levels.append(np.empty(graph.shape[0], int))
        for number, members in enumerate(sorted(clusters, key=min)):
            levels[-1][list(members)] = number
    return levels


def central_points(
    points: np.ndarray, count: int, restarts: int, rng: np.random.Generator
) -> np.ndarray:
    """In the best of some k-means clusterings of `points` [S, n], each cluster's most central."""
    products = points @ points.T
    tries = (_k_means(products, min(count, len(points)), rng) for _ in range(restarts))
    labels, squares = min(tries, key=lambda found: found[1].sum())
    order = np.lexsort(((squares / squares.max().clip(1e-300)).round(9), labels))
    return np.sort(order[np.unique(labels[order], return_index=True)[1]])


def _k_means(
    products: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's algorithm from random points: each point's cluster and its squared distance.

    With the points' inner `products` [S, S], a round costs the same for any `count`.
    """
    clusters, labels = [*rng.choice(len(products), (count, 1), replace=False)], np.array(-1)
    for _ in range(_MAX_ROUNDS):
        with_centres = [products[members].mean(axis=0) for members in clusters]
        pairs = zip(with_centres, clusters, strict=True)
        scores = np.array([row[members].mean() - 2 * row for row, members in pairs])
        before, labels = labels, scores.argmin(axis=0)
        if (before == labels).all():
            break
        clusters = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return labels, (scores.min(axis=0) + products.diagonal()).clip(0)


def rooms_and_doors(
    graph: sparse.csr_array, cells: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each state's region [S], and the pairs [n, 2] of a room's region and one of its doors.

    A state on no cycle of three or four edges is narrow. Linked narrow states are a passage if
    they join two rooms, and its states beside a room are that room's doors. A region is a room, or
    one state of a passage. Given `cells` [S, 2], no edge counts that is diagonal or longer.
    """
    edges = undirected(graph)
    if cells is not None:
        tails, heads = edges.nonzero()
        edges = _only(edges, abs(cells[tails] - cells[heads]).sum(axis=1) <= 1)
    tails, heads = edges.nonzero()
    narrow = ~_on_short_cycles(edges)
    parts = _pieces(edges, narrow[tails] == narrow[heads])
    touching = np.unique(parts[np.array([tails, heads])[:, narrow[tails] & ~narrow[heads]]], axis=1)
    passage = (np.bincount(touching[0], minlength=len(parts)) > 1)[parts]
    regions = _pieces(edges, ~passage[tails] & ~passage[heads])
    doors = np.column_stack([regions[tails], heads])[~passage[tails] & passage[heads]]
    return regions, np.unique(doors, axis=0)


def _on_short_cycles(edges: sparse.csr_array) -> np.ndarray:
    pairs = int((edges.sum(axis=1) ** 2).sum())
    size = f"the graph has {pairs:,} paths of two edges,"
    check_limit(pairs, _MAX_PAIRS, size, "for finding its rooms")
    ways = edges @ edges + edges
    tails, heads = (ways > 1).nonzero()
    return np.isin(np.arange(edges.shape[0]), tails[tails != heads])


def _only(edges: sparse.csr_array, kept: np.ndarray) -> sparse.csr_array:
    tails, heads = edges.nonzero()
    return sparse.csr_array((np.ones(kept.sum()), (tails[kept], heads[kept])), edges.shape)


def _pieces(edges: sparse.csr_array, kept: np.ndarray) -> np.ndarray:
    return csgraph.connected_components(_only(edges, kept), directed=False)[1]
