"""The graph, the discovery methods and the bounds where episodes end of their own accord."""

import dataclasses

import gymnasium
import jax
import networkx as nx
import numpy as np
import pytest
from support import KEY, corridor, random_mdp, random_options, walk_to_the_end, write

import jaxopts as jo
from jaxopts import analysis, discovery
from jaxopts.graph.distances import adjacency


@pytest.fixture(scope="module")
def taxi():
    """Gymnasium's Taxi, and the graph of what its episodes can do."""
    env, graph = gymnasium.make("Taxi-v4").unwrapped, nx.DiGraph()
    waiting, seen = set(np.flatnonzero(env.initial_state_distrib).tolist()), set()
    while waiting:
        seen.add(state := waiting.pop())
        for _, arrival, _, ends in (row[0] for row in env.P[state].values()):
            graph.add_edges_from([(state, arrival)] * (arrival != state))
            waiting |= set() if ends else {arrival} - seen
    return jo.MDP.from_gymnasium(env, 0.9), graph


def test_the_graph_of_taxi_ends_with_its_episodes(taxi):
    mdp, graph = taxi
    assert set(zip(*adjacency(mdp).nonzero(), strict=True)) == set(graph.edges)
    assert discovery.betweenness(KEY, mdp).num_options == 18


@pytest.mark.parametrize("method", ["small_world", "eigenoptions", "learnt_small_world"])
def test_options_start_only_where_an_episode_can_be_and_are_sure_to_end(taxi, method):
    mdp, graph = taxi
    options = getattr(discovery, method)(KEY, mdp)
    starts = np.flatnonzero(options.initiation.any(axis=0))
    assert len(starts) > 100 and all(state in graph and graph[state] for state in starts)
    assert not len(analysis.audit(mdp, options).endless)


def test_learnt_options_end_on_a_disconnected_map(tmp_path):
    world = jo.domains.read_map(write(tmp_path / "m.txt", "....#....\n" * 3), success=1)
    options = discovery.learnt_small_world(KEY, world, 20_000)
    assert options.initiation.any() and not len(analysis.audit(world, options).endless)


def test_a_path_avoids_an_action_that_ends_the_episode_on_its_way():
    successors = np.array([[1, 1], [2, 2], [2, 2]])[..., None]
    ends, ones = np.arange(6).reshape(3, 2, 1) == 0, np.ones((3, 2, 1))
    mdp = jo.MDP(
        successors=successors, probabilities=ones, rewards=ones, terminates=ends, discount=0.9
    )
    for rule in ("nearer", "fewest-steps"):
        assert discovery.subgoals(KEY, mdp, [2], rule=rule).policy[0, 0] == 1


def test_every_task_has_its_domains_graph():
    world = jo.domains.four_rooms()
    for task in (world.task(25), world.task([25, 26]), jax.jit(world.task)(25)):
        assert not (adjacency(task) != adjacency(world.dynamics)).nnz


def test_the_bound_of_r_max_takes_its_outcomes_and_its_values_from_the_task():
    mdp = jo.domains.four_rooms().task(17)
    ends = sum(len(set(row)) for row in np.reshape(mdp.successors, (-1, 4)).tolist())
    expected = (510 / 2) ** 3 * ends / 0.1**2 * (10 + 1)
    assert analysis.r_max_bound(mdp, epsilon=2) == pytest.approx(expected, rel=1e-4)


def test_an_option_that_ends_the_episode_is_still_discounted_by_its_length():
    bound = analysis.pair_bound(corridor(), walk_to_the_end(primitives=False))
    assert bound == pytest.approx((10 + 5) / (1 - 0.9**5) ** 2, rel=1e-5)


def test_the_sparse_bounds_on_the_host_are_the_dense_ones_under_jit():
    def bounds(mdp, options):
        return analysis.pair_bound(mdp, options), analysis.r_max_bound(mdp, options, epsilon=1)

    for seed in range(5):
        mdp = random_mdp(seed, states=12, outcomes=2, ending=0.2)
        problem = dataclasses.replace(mdp, discount=0.7), random_options(seed, states=12)
        np.testing.assert_allclose(bounds(*problem), jax.jit(bounds)(*problem), rtol=1e-4)
