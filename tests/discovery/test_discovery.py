import dataclasses

import chex
import jax
import networkx as nx
import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import KEY, keys, random_mdp

import jaxopts as jo
from jaxopts.analysis import betweenness_centrality
from jaxopts.discovery import betweenness, neighbour, random, small_world
from jaxopts.discovery.shared import random_paths
from jaxopts.graph.paths import path_policies

ROOMS = jo.domains.four_rooms()


def sparse_mdp(seed):
    """A directed graph, which is seldom strongly connected."""
    return random_mdp(seed, states=12, actions=2, outcomes=1, ending=0)


def targets_of(options):
    """Each option's target, in a strongly connected world."""
    return options.termination.argmax(axis=-1)


def test_the_betweenness_maxima_of_four_rooms_lie_beside_its_doors():
    known = {
        (3, 7): 1524.11,
        (3, 5): 1502.19,
        (6, 9): 1455.40,
        (8, 9): 1436.78,
        (5, 2): 1226.75,
        (7, 2): 1198.23,
        (10, 7): 1180.30,
        (10, 5): 1171.57,
    }
    unordered = betweenness_centrality(ROOMS) / 2
    options = betweenness(KEY, ROOMS)
    found = {tuple(ROOMS.cells[t].tolist()): unordered[t] for t in targets_of(options)}
    assert found == pytest.approx(known, abs=0.006)
    assert options.initiation.sum(axis=1).tolist() == [103] * 8


@pytest.mark.parametrize(("world", "maxima"), [(jo.domains.open_grid, 4), (jo.domains.taxi, 22)])
def test_the_numbers_of_betweenness_maxima(world, maxima):
    assert betweenness(KEY, world()).num_options == maxima


@given(st.integers(0, 1000))
def test_betweenness_agrees_with_networkx_on_directed_graphs(seed):
    mdp = sparse_mdp(seed)
    expected = nx.betweenness_centrality(plain.graph(mdp), normalized=False)
    np.testing.assert_allclose(betweenness_centrality(mdp), [*expected.values()])


def test_betweenness_survives_more_paths_than_an_integer_can_count():
    side = 40
    scores = betweenness_centrality(jo.domains.open_grid(side, side))
    # Each pair at distance d has d − 1 states between it.
    distances = 2 * side**2 * (side**3 - side) / 3
    assert scores.sum() == pytest.approx(distances - side**2 * (side**2 - 1))


def test_betweenness_says_that_it_needs_the_host():
    with pytest.raises(ValueError, match="runs on the host"):
        jax.jit(betweenness)(KEY, ROOMS)
    union = jax.jit(lambda key: betweenness(key, ROOMS) + small_world(key, ROOMS))(KEY)
    assert union.num_options == 8 + 104 and union.width == 9


@pytest.mark.parametrize("r", [0.0, 0.75, 2.0, -1.0])
def test_targets_follow_kleinbergs_distribution(r):
    world = jo.domains.open_grid(3, 5)
    drawn = jax.vmap(lambda key: targets_of(small_world(key, world, r))[1])(keys(20_000))
    hops = abs(np.asarray(world.cells) - (0, 1)).sum(axis=1)
    counts, weights = np.bincount(drawn, minlength=15), hops[hops > 1] ** -r
    assert not counts[hops < 2].any()
    assert stats.chisquare(counts[hops > 1], weights / weights.sum() * 20_000).pvalue > 1e-3


@pytest.mark.parametrize("nearest", [1, 2])
def test_targets_lie_between_the_nearest_and_the_cut_off_of_a_traced_exponent(nearest):
    world, exponents = jo.domains.open_grid(3, 5), np.array([-1, 0, 1.5, 2, 4, 6], np.float32)

    def target(key, r):
        options = small_world(key, world, r, nearest=nearest, cutoff=16)
        return jax.numpy.where(options.menu[0, 0] < 0, 15, targets_of(options)[0])

    drawn = jax.jit(jax.vmap(jax.vmap(target, (0, None)), (None, 0)))(keys(4000), exponents)
    hops = np.asarray(world.cells).sum(axis=1)
    for r, farthest, targets in zip(exponents.tolist(), [6, 6, 6, 4, 2, 1], drawn, strict=True):
        counts, allowed = np.bincount(targets, minlength=16), (nearest <= hops) & (hops <= farthest)
        assert (counts > 0).tolist() == [*allowed, not allowed.any()]
        if allowed.any():
            expected = 4000 * hops[allowed] ** -r / (hops[allowed] ** -r).sum()
            assert stats.chisquare(counts[:15][allowed], expected).pvalue > 1e-3


def test_count_draws_distinct_starts_uniformly():
    world = jo.domains.open_grid(3, 5)
    starts = jax.vmap(lambda key: random(key, world, count=5).initiation)(keys(3000))
    assert (starts.sum(axis=2) == 1).all() and starts.sum(axis=1).max() == 1
    np.testing.assert_allclose(starts.sum(axis=1).mean(axis=0), 1 / 3, atol=0.04)
    assert random(KEY, world, count=0).num_options == 0


@given(st.integers(0, 1000), st.sampled_from([(small_world, 2, 99), (neighbour, 1, 1)]))
def test_path_options_reach_a_target_at_the_right_distance(seed, case):
    (method, nearest, farthest), mdp = case, sparse_mdp(seed)
    options, graph = method(jax.random.key(seed), mdp), plain.graph(mdp)
    lists = plain.as_lists(mdp, options)
    for start in range(12):
        hops = nx.single_source_shortest_path_length(graph, start)
        option = int(options.menu[start, 0])
        assert (option >= 0) == (max(hops.values()) >= nearest)
        state, steps = start, 0
        while option >= 0 and not lists.termination[option][state]:
            assert lists.available[state][lists.policy[option][state]]
            state, steps = lists.successors[state][lists.policy[option][state]][0], steps + 1
        assert option < 0 or nearest <= steps == hops[state] <= farthest


def test_nearer_breaks_ties_by_the_lowest_action():
    policy, _ = path_policies(jo.domains.open_grid(3, 3).dynamics, np.array([4]), "nearer")
    assert np.delete(policy[0], 4).tolist() == [1, 1, 1, 3, 2, 0, 0, 0]


def test_fewest_steps_is_optimal():
    mdp, target = ROOMS.dynamics, 30
    successors, chances = np.asarray(mdp.successors), np.asarray(mdp.probabilities, float)
    steps = np.zeros(104)
    for _ in range(1000):
        ahead = 1 + (chances * steps[successors]).sum(axis=-1)
        steps = np.where(np.arange(104) == target, 0, ahead.min(axis=1))

    def regret(rule):
        policy = path_policies(mdp, np.array([target]), rule)[0][0]
        return np.delete(ahead[np.arange(104), policy] - steps, target).max()

    assert regret("fewest-steps") < 1e-4 < regret("nearer")


def test_fewest_steps_takes_no_short_cut_past_a_trap():
    # From state 0, action 0 reaches the target 2 or the trap 3, and action 1 goes round by 1.
    successors = np.array([[[2, 3], [1, 1]], [[2, 2]] * 2, [[2, 2]] * 2, [[3, 3]] * 2])
    halves = np.full(successors.shape, 0.5)
    mdp = jo.MDP(successors=successors, probabilities=halves, rewards=halves, discount=0.9)
    policy, stops = path_policies(mdp, np.array([2]), "fewest-steps")
    assert policy[0, 0] == 1 and stops[0].tolist() == [False, False, True, True]


def test_tracing_the_key_the_exponent_or_the_world_changes_nothing():
    exponents = np.array([0.0, 3.0], np.float32)
    batch = jax.jit(jax.vmap(small_world, (0, None, 0)))(keys(2), ROOMS, exponents)
    for index, key in enumerate(keys(2)):
        one = jax.tree.map(lambda leaf, index=index: leaf[index], batch)
        chex.assert_trees_all_equal(one, small_world(key, ROOMS, exponents[index]))


def test_a_large_map_gets_the_same_options_without_all_pairs(monkeypatch):
    shared = small_world(KEY, ROOMS, count=9)
    monkeypatch.setattr(random_paths, "_shares_tables", lambda *_: False)
    for own in (
        small_world(KEY, ROOMS, count=9),
        jax.jit(lambda k: small_world(k, ROOMS, 2, 9))(KEY),
    ):
        assert max(leaf.size for leaf in jax.tree.leaves(own)) == 9 * 104
        for name in ("menu", "policy", "termination"):
            np.testing.assert_array_equal(getattr(own, name), getattr(shared, name))


@pytest.mark.parametrize("method", [small_world, random, neighbour, betweenness])
def test_a_world_without_edges_gets_no_options(method):
    mdp = sparse_mdp(0)
    mdp = dataclasses.replace(mdp, successors=np.tile(np.arange(12)[:, None, None], (1, 2, 1)))
    assert not method(KEY, mdp).initiation.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"r": np.nan}, "r must be"),
        ({"count": -1}, "count must be"),
        ({"rule": "near"}, "nearer"),
        ({"nearest": 3}, "nearest must be"),
        ({"cutoff": 0.5}, "cutoff must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        small_world(KEY, ROOMS, **arguments)


def test_a_traced_goal_leaves_the_graph_search_at_trace_time():
    program = jax.make_jaxpr(lambda key: small_world(key, ROOMS.sample_task(key)))(KEY)
    assert "callback" not in str(program)
