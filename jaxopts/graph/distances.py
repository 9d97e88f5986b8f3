"""Hop counts on the state graph, in NumPy. Memory is linear in the number of nodes asked about."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxopts.core.mdp import MDP

UNREACHABLE = np.iinfo(np.int32).max


def adjacency(mdp: MDP) -> sparse.csr_array:
    """[S, S] a 1 for each edge."""
    return _linked(np.asarray(mdp.successors), moves(mdp))


def undirected(graph: sparse.csr_array) -> sparse.csr_array:
    """[S, S] a 1 for each edge, and for its reverse."""
    return ((graph + graph.T) > 0).astype(float)


def moves(mdp: MDP) -> np.ndarray:
    """[S, A, K] the outcomes that a path can take. None runs through the end of an episode.

    Where episodes end, no path leaves a state that no episode goes on from, and an outcome that
    ends one counts only if it leads to where no path leaves. A task's goals are no such ends, so
    that all tasks of a domain have its graph.
    """
    successors = np.asarray(mdp.successors)
    possible = (np.asarray(mdp.probabilities) > 0) & np.asarray(mdp.available)[..., None]
    if mdp.terminates is None or not (ends := possible & np.asarray(mdp.terminates)).any():
        return possible
    starts = np.ones(mdp.num_states, bool) if mdp.start is None else np.asarray(mdp.start) > 0
    goals = ~(possible & ~ends).any(axis=(1, 2)) & ~starts & _leaves(successors, possible)
    goals[successors[possible & ~ends]] = False
    ends &= ~(goals[:, None, None] | goals[successors])
    if not ends.any():
        return possible
    possible &= reaching(_linked(successors, possible & ~ends).T, starts)[:, None, None]
    return possible & ~(ends & _leaves(successors, possible)[successors])


def _elsewhere(successors: np.ndarray) -> np.ndarray:
    return successors != np.arange(len(successors))[:, None, None]


def _leaves(successors: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    return (outcomes & _elsewhere(successors)).any(axis=(1, 2))


def _linked(successors: np.ndarray, outcomes: np.ndarray) -> sparse.csr_array:
    states, edges = len(successors), outcomes & _elsewhere(successors)
    tails = np.repeat(np.arange(states, dtype=np.int32), edges.sum(axis=(1, 2)))
    graph = sparse.csr_array((np.ones(len(tails)), (tails, successors[edges])), (states, states))
    graph.data[:] = 1
    return graph


def hops_from(graph: sparse.csr_array, source: int) -> np.ndarray:
    """[S] the distance from `source` to each state; with the graph transposed, to it."""
    hops = csgraph.dijkstra(graph, indices=source)
    return np.where(np.isfinite(hops), hops, UNREACHABLE).astype(np.int32)


def reaching(graph: sparse.sparray, targets: np.ndarray) -> np.ndarray:
    """Whether each node has a path to any node of the mask `targets`."""
    if not targets.any():
        return targets
    return np.isfinite(csgraph.dijkstra(graph.T, indices=np.flatnonzero(targets), min_only=True))


def has_state_at(graph: sparse.csr_array, distance: int) -> np.ndarray:
    """[S] whether any state lies exactly `distance` hops away, which is 1 or 2."""
    degrees = np.diff(graph.indptr)
    if distance == 1:
        return degrees > 0
    found = np.zeros(len(degrees), bool)
    # Blocks bound the memory where a hub puts every state within two hops of every other.
    block = max(1, 2**24 // max(1, min(len(degrees), int(degrees.max()) ** 2)))
    for first in range(0, len(degrees), block):
        near = graph[first : first + block]
        near = near + sparse.eye_array(*near.shape, k=first, format="csr")
        found[first : first + block] = np.diff((near + near @ graph).indptr) > np.diff(near.indptr)
    return found
