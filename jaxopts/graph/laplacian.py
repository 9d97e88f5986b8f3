"""The smoothest eigenvectors of the state graph's Laplacian, with its edges taken as undirected."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from jaxopts.graph.distances import reaching, undirected

MAX_VECTORS = 1024

_DENSE_STATES = 1024
_MAX_BLOCK, _MAX_ITERATIONS = 256, 300
_TIE, _SHIFT = 1e-6, 1e-10


def laplacian(graph: sparse.csr_array) -> sparse.csr_array:
    """[S, S] the combinatorial Laplacian D − A."""
    edges = undirected(graph)
    return sparse.csr_array(sparse.diags_array(edges.sum(axis=1)) - edges)


def algebraic_connectivity(graph: sparse.csr_array) -> float:
    """λ₂, which is 0 for a graph in several pieces."""
    if graph.shape[0] < 2 or csgraph.connected_components(graph, directed=False)[0] > 1:
        return 0.0
    if (states := graph.shape[0]) <= _DENSE_STATES:
        return float(smoothest(graph, 1)[0][0])
    # Repeats don't matter here, so Lanczos will do. It is quick even where an option's hub puts
    # thousands of eigenvalues close to the least.
    solve = _inverse(laplacian(graph))

    def apply(vector: np.ndarray) -> np.ndarray:
        result = solve(vector - vector.mean())
        return result - result.mean()

    inverse = LinearOperator((states, states), apply, dtype=float)
    first = np.random.default_rng(0).normal(size=states)
    return float(1 / eigsh(inverse, 1, v0=first, ncv=64, tol=1e-8)[0][0] - _SHIFT)


def smoothest(
    graph: sparse.csr_array, count: int, normalised: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` of the least positive eigenvalues, and their vectors [count, S].

    A solver returns any basis for a repeated eigenvalue, and any sign; these depend on neither.
    If `normalised`, they are those of D^−½ (D − A) D^−½.
    """
    matrix, null = laplacian(graph), np.ones(graph.shape[0])
    if normalised:
        null = np.sqrt(matrix.diagonal().clip(1))
        matrix = sparse.csr_array(matrix / null / null[:, None])
    pieces, labels = csgraph.connected_components(matrix, directed=False)
    count = min(count, len(labels) - pieces)
    if not count:
        return np.zeros(0), np.zeros((0, len(labels)))
    if len(labels) <= max(_DENSE_STATES, 4 * count + pieces):
        values, vectors = (x[..., pieces:] for x in linalg.eigh(matrix.toarray()))
    else:
        values, vectors = _inverse_iteration(matrix, labels, null, count)
    found: list[np.ndarray] = []
    while len(found) < count:
        equal = abs(values / values[len(found)] - 1) < _TIE
        equal[: len(found)] = False
        found += _peaked_basis(vectors[:, equal], count - len(found))
    return values[:count], np.array(found)


def extremes(graph: sparse.csr_array, vector: np.ndarray) -> tuple[int, int]:
    """Where a vector is highest, and where lowest among the states with a path to or from there."""
    high = _first_peak(vector)
    peak = np.arange(len(vector)) == high
    linked = reaching(graph, peak) | reaching(graph.T, peak)
    return high, _first_peak(-np.where(linked, vector, vector[high]))


def _first_peak(values: np.ndarray) -> int:
    return int(np.argmax(values >= values.max() - _TIE * abs(values).max()))


def _peaked_basis(basis: np.ndarray, most: int) -> list[np.ndarray]:
    """A basis that depends only on the span: each is the unit vector with the highest peak left."""
    found = []
    for _ in range(min(most, basis.shape[1])):
        row = basis[_first_peak((basis**2).sum(axis=1))]
        row = row / np.linalg.norm(row)
        found.append(basis @ row)
        basis = basis - np.outer(found[-1], row)
    return found


def _inverse(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    shifted = (matrix + _SHIFT * sparse.eye_array(matrix.shape[0])).tocsc()
    return splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve


def _inverse_iteration(
    matrix: sparse.csr_array, labels: np.ndarray, null: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Iterates a whole block of vectors, since Lanczos can miss the repeats of an eigenvalue.

    The part of `null` [S] in each piece of the graph has the eigenvalue 0.
    """
    states, rng = len(labels), np.random.default_rng(0)
    members = sparse.csr_array((null, (labels, np.arange(states))))
    solve = _inverse(matrix)
    vectors = rng.normal(size=(states, min(2 * count + 12, states - members.shape[0])))
    for _ in range(_MAX_ITERATIONS):
        vectors = solve(vectors)
        vectors -= null[:, None] * (members @ vectors / (members @ null)[:, None])[labels]
        vectors = linalg.qr(vectors, mode="economic")[0]
        values, rotation = linalg.eigh(vectors.T @ (matrix @ vectors))
        vectors = vectors @ rotation
        wanted = values < values[count - 1] * (1 + _TIE)
        residual = matrix @ vectors[:, wanted] - vectors[:, wanted] * values[wanted]
        spare = min(_MAX_BLOCK, states - members.shape[0]) - len(values)
        if values[-1] < 1.2 * values[count - 1] and spare > 0:  # its repeats may not all be inside
            vectors = np.hstack([vectors, rng.normal(size=(states, min(spare, len(values))))])
        elif np.linalg.norm(residual, axis=0).max() < 1e-10 * values[count - 1] + 1e-13:
            break
    return values, vectors
