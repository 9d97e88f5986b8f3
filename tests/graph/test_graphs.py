"""Routing, spectra, random walks and betweenness at scale."""

import itertools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import plain
import pytest
from scipy import stats
from support import KEY, keys, slow

import jaxopts as jo
from jaxopts.analysis import betweenness_centrality
from jaxopts.core.streams import key_words
from jaxopts.graph import laplacian
from jaxopts.graph.distances import adjacency
from jaxopts.studies.small_world_theory import value_gaps
from jaxopts.studies.small_world_theory.hops import Lattice, length_table, long_edge, route

# Greedy hops on an n × n lattice for r = 0, 1, 2 and 3, ± 1%, from an independent implementation.
HOPS = {
    16: (6.3, 6.7, 7.7, 9.1),
    256: (42.4, 32.5, 41.0, 106),
    4096: (267, 133, 108, 1319),
    16_384: (666, 265, 154, 4716),
}


@pytest.mark.parametrize("side", [16, 256, *map(slow, (4096, 16_384))])
def test_greedy_hops_agree_with_an_independent_implementation(side):
    """The two large lattices are those of the whole study `small-world-theory`."""
    for r, expected in enumerate(HOPS[side]):
        found = route(KEY, Lattice(2, side, r), 1024)
        assert abs(found.mean - expected) < 4 * np.hypot(found.error, 0.01 * expected)


def test_without_useful_long_edges_a_route_takes_the_lattice_distance():
    found = route(KEY, Lattice(1, 100, r=50), 2048)
    assert abs(found.mean - (100**2 - 1) / 300) < 4 * found.error


@pytest.mark.parametrize(("node", "side", "r"), [([3], 12, 1), ([1, 4], 6, 2), ([0, 1, 3], 4, 3)])
def test_lazy_long_edges_follow_kleinbergs_distribution(node, side, r):
    lengths = length_table(jnp.int32(side), len(node), r)
    draw = jax.vmap(long_edge, (None, None, 0, None, None))
    ends, accepted = draw(
        key_words(KEY), jnp.array(node), jnp.arange(200_000), jnp.int32(side), lengths
    )
    shape = (side,) * len(node)
    counts = np.bincount(np.ravel_multi_index(np.asarray(ends)[np.asarray(accepted)].T, shape))
    hops = abs(np.array([*itertools.product(range(side), repeat=len(node))]) - node).sum(axis=1)
    weights = hops[hops > 0] ** -float(r)
    assert counts[hops == 0] == 0
    assert stats.chisquare(counts[hops > 0], weights / weights.sum() * counts.sum()).pvalue > 1e-3


def test_targets_by_rank_follow_the_number_of_nearer_states():
    world = jo.domains.open_grid(3, 5)

    def target(key):
        return jo.discovery.small_world(key, world, 1.0, by="rank").termination[1].argmax()

    hops = abs(np.asarray(world.cells) - (0, 1)).sum(axis=1)
    counts = np.bincount(jax.vmap(target)(keys(20_000)))[hops > 1]
    weights = 1 / (hops < hops[hops > 1, None]).sum(axis=1)
    assert stats.chisquare(counts, weights / weights.sum() * 20_000).pvalue > 1e-3


def test_a_noisy_corridor_has_the_corrected_generating_function(x64):
    # A step goes ahead with the chance 0.8, and otherwise back. The goal is three cells away.
    successors = np.clip(np.arange(60)[:, None, None] + [1, -1], 0, 59)
    mdp = jo.MDP(
        successors=successors,
        probabilities=np.broadcast_to([0.8, 0.2], successors.shape),
        rewards=0.9 * (successors == 59),
        terminates=successors == 59,
        discount=0.9,
    )
    assert jo.solve(mdp).values[56] == pytest.approx(0.614281, abs=1e-6)


def test_only_lemma_1s_lower_bound_fails_and_only_off_the_way_to_the_goal():
    grid = value_gaps.Grid()
    for cell in ((0, 0), (7, 9), (10, 10)):
        pairs = grid.pairs(grid.world.state_at(*cell))
        assert not pairs.above.any() and not (pairs.below & pairs.on_the_way).any()
        assert 0.005 < pairs.below.mean() < 0.05


def test_betweenness_from_sampled_sources_is_near_the_exact_one():
    world = jo.domains.rooms(4)
    exact, sampled = betweenness_centrality(world), betweenness_centrality(world, sources=100)
    assert np.corrcoef(exact, sampled)[0, 1] > 0.98 and not np.allclose(exact, sampled)
    assert sampled.sum() == pytest.approx(exact.sum(), rel=0.02)


def test_the_only_subgoal_of_a_grid_of_over_ten_thousand_states_is_its_centre():
    options = jo.discovery.betweenness(KEY, jo.domains.open_grid(101, 101))
    assert options.termination.argmax(axis=1).tolist() == [50 * 101 + 50]


def test_betweenness_past_its_limit_is_refused_unless_insisted_on(monkeypatch):
    monkeypatch.setattr("jaxopts.graph.betweenness.MAX_VISITS", 10)
    with pytest.raises(ValueError, match="25 states × 80 edges are past the limit"):
        jo.discovery.betweenness(KEY, jo.domains.open_grid(5, 5))
    options = jo.discovery.betweenness(KEY, jo.domains.open_grid(5, 5), exact=True)
    assert options.termination.argmax(axis=1).tolist() == [12]


def test_betweenness_survives_more_paths_than_a_float_can_count():
    # A chain of 1,100 diamonds has 2¹¹⁰⁰ shortest paths from end to end.
    joints = np.arange(0, 3300, 3)
    successors = np.full((3301, 2, 1), 3300)
    successors[joints, :, 0] = joints[:, None] + [1, 2]
    successors[joints + 1] = successors[joints + 2] = joints[:, None, None] + 3
    ones = np.ones(successors.shape)
    mdp = jo.MDP(successors=successors, probabilities=ones, rewards=ones, discount=0.9)
    np.testing.assert_allclose(betweenness_centrality(mdp)[joints], joints * (3300 - joints))


def test_algebraic_connectivity_has_its_known_values():
    small = nx.Graph([(1, 2), (2, 3), (3, 4), (5, 3), (6, 2)])
    found = laplacian.algebraic_connectivity(nx.to_scipy_sparse_array(small))
    assert found == pytest.approx(0.438447, abs=1e-6)
    rooms = adjacency(jo.domains.four_rooms().dynamics)
    assert laplacian.algebraic_connectivity(rooms) == pytest.approx(0.022903, abs=1e-6)


def test_the_sparse_solver_gives_the_dense_ones_vectors_where_eigenvalues_repeat(monkeypatch):
    mdp = jo.domains.open_grid(12, 12).dynamics
    values, vectors = laplacian.smoothest(adjacency(mdp), 6)
    expected = np.sort(nx.laplacian_spectrum(plain.graph(mdp).to_undirected()))[1:7]
    np.testing.assert_allclose(values, expected)
    monkeypatch.setattr(laplacian, "_DENSE_STATES", 0)
    np.testing.assert_allclose(laplacian.smoothest(adjacency(mdp), 6)[1], vectors, atol=1e-7)
