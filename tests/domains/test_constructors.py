"""Worlds from a function, from a graph and from continuous dynamics."""

import dataclasses
import itertools
import json

import cloudpickle
import gymnasium
import jax
import networkx as nx
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from support import write
from typer.testing import CliRunner

import jaxopts as jo
from jaxopts.cli import app
from jaxopts.core.pytrees import shapes_of
from jaxopts.domains import from_continuous, from_function, from_graph, grid_action, grid_weights
from jaxopts.sweeps.spec.names import is_path

KEY_AND_DOOR = """
import typing
import jaxopts as jo

class State(typing.NamedTuple):
    place: int
    has_key: bool

def outcomes(state, move):
    place = state.place + move
    if 0 <= place <= (4 if state.has_key else 3):
        yield 1.0, State(place, state.has_key or place == 0), -1.0, False

class Worlds:
    @staticmethod
    def corridor(reward=10.0):
        return jo.domains.from_function(
            outcomes, [State(2, False)], [-1, 1], goals=[State(4, True)], goal_reward=reward,
            cell=lambda state: (0, state.place),
        )
"""


def test_the_way_to_the_door_leads_past_the_key():
    exec(KEY_AND_DOOR, scope := {"__name__": __name__})
    world = scope["Worlds"].corridor()
    assert world.labels[:4] == ((2, False), (1, False), (3, False), (0, True))
    assert world.num_states == 8 and world.shape == (1, 5)
    assert world.cells[:, 1].tolist() == [label.place for label in world.labels]
    assert world.dynamics.available[world.state_of((3, False))].tolist() == [True, False]
    value = jo.solve(world.task()).values[world.state_of((2, False))]
    assert value == pytest.approx(-(1 - 0.9**5) / 0.1 + 10 * 0.9**5)


def test_a_world_whose_labels_have_a_class_of_their_own_is_swept(tmp_path):
    write(tmp_path / "key_and_door.py", KEY_AND_DOOR)
    spec = 'steps = 3000\nseeds = 2\n[domain]\nname = "key_and_door:Worlds.corridor"\n'
    spec += 'reward = [5.0, 605.0]\n[agent]\nname = "macro-q"\nepsilon = 0.0\n'
    results = jo.sweeps.run(write(tmp_path / "sweep.toml", spec), tmp_path / "out")
    # The best episode takes 6 steps, of which 5 cost 1.
    per_step = results["total_reward"].mean(["task", "seed"]) / 3000
    np.testing.assert_allclose(per_step, [0, 100], atol=0.1, rtol=0.05)


@pytest.mark.parametrize("name", ["mine:Worlds.maze", "a.b:C.d.e", "mine:maze", "mine:Worlds.map"])
def test_a_name_with_dots_is_no_file(name):
    assert not is_path(name)
    assert all(map(is_path, ["C:maze.txt", "run:2.dat", "maps/a:b.c"]))


def test_a_function_that_reads_gymnasiums_table_has_its_outcomes():
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    world = from_function(lambda s, a: table[s][a], {0: 0.25, 2: 0.75}, range(4))
    assert world.dynamics.start[:3].tolist() == [0.25, 0.75, 0]
    for state, actions in world.dynamics.to_gymnasium().P.items():
        for action, outcomes in actions.items():
            if (label := world.labels[state]) in (5, 7, 11, 12, 15):  # entered only by terminating
                assert not outcomes
            else:
                labelled = [(p, world.labels[t], r, end) for p, t, r, end in outcomes]
                np.testing.assert_allclose(labelled, table[label][action], rtol=1e-6)


def giving(*outcomes, starts=("here",), actions=("wait",), **arguments):
    return from_function(lambda state, action: outcomes, starts, actions, **arguments)


def drifting(point, action):
    return [(1, (point[0] + 0.3,), 0, False)]


def line(outcomes=drifting, starts=((0,),), **arguments):
    return from_continuous(
        outcomes, starts, [0], **{"low": [0], "high": [1], "resolution": 3} | arguments
    )


STAY = 1, "here", 0, False
PLACE = "state 'here', action 'wait': "


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: giving((0.5, "here", 0, False)), PLACE + "probabilities sum to 0.5"),
        (lambda: giving((-1, "here", 0, False), STAY, STAY), PLACE + "-1 is not a probability"),
        (lambda: giving((1, "here", np.nan, False)), PLACE + "reward nan"),
        (lambda: giving((1, "here", False, -1)), PLACE + "terminated must be True or False"),
        (lambda: giving((1, [0], 0, False)), PLACE + "a state must be hashable"),
        (lambda: giving(*STAY), PLACE + "outcomes must give a list of"),
        (lambda: from_function(lambda s, a: {}[a], ["here"], ["wait"]), PLACE + ".* KeyError"),
        (lambda: from_function(lambda s, a: itertools.repeat(STAY), [0], [0]), "past the limit"),
        (
            lambda: from_function(lambda n, a: [(1, n + 1, 0, False)], [0], [0], max_states=50),
            "state 49, action 0: 50 is past the limit of 50 states",
        ),
        (lambda: from_function(lambda s, a: [(1, s + a, 0, 0)], [""], ["x" * 999]), "without end"),
        (lambda: giving(), "no state has an action"),
        (lambda: giving(STAY, starts="here"), "starts must be a list"),
        (lambda: giving(STAY, starts=[]), "starts is empty"),
        (lambda: giving(STAY, actions={"wait"}), "actions must be a list"),
        (lambda: giving(STAY, goals=["there"]), "goals: no state has the label 'there'"),
        (lambda: giving(STAY, cell=lambda state: (0, -1)), "state 'here': a cell is a row"),
        (lambda: giving(STAY).task("here"), r"give state_of\('here'\)"),
        (lambda: dataclasses.replace(giving(STAY), labels=[1, 2]), "1 states but 2 labels"),
        (lambda: dataclasses.replace(line(), labels=[1, 2, 1]), "two states have the label 1"),
        (lambda: jo.domains.open_grid(1, 2).state_of(0), "has no labels"),
        (lambda: from_graph({0: [1]}), "must be a networkx graph"),
        (lambda: from_graph(nx.empty_graph(3)), "no edge"),
        (lambda: from_graph(nx.star_graph(5000)), "past the limit"),
        (lambda: line(high=[0]), "axis 0: low 0 must be below high 0"),
        (lambda: line(high=[np.finfo(np.float32).max]), "axis 0: .* unbounded"),
        (lambda: line(resolution=1), "resolution must be a whole number from 2"),
        (lambda: line(resolution=10**9), "past the limit"),
        (lambda: line(starts=[(2,)]), r"starts: \(2.0,\) is not between low and high"),
        (
            lambda: line(lambda p, a: [(1, (np.nan,), 0, False)]),
            r"state \(0.0,\), action 0: a point",
        ),
        (lambda: grid_weights(line(), [0, 0]), "point must have the shape"),
        (lambda: grid_weights(giving(STAY), [0]), "from from_continuous"),
    ],
)
def test_a_bad_world_is_refused_with_its_place(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_dead_end_goes_on_costing_unless_it_is_the_goal():
    ways = {"edge": {"jump": "pit", "walk": "path"}, "path": {"walk": "home"}}

    def outcomes(state, action):
        if arrival := ways.get(state, {}).get(action):
            yield 1, arrival, -1, False

    world = from_function(outcomes, ["edge"], ["jump", "walk"], goals=["pit", "home"])
    home, pit = (jo.solve(world.task(world.state_of(goal))) for goal in ("home", "pit"))
    np.testing.assert_allclose(home.q[0], [-10, -1.9], rtol=1e-4)
    np.testing.assert_allclose(pit.q[0], [-1, -10], rtol=1e-4)


@pytest.mark.parametrize(("given", "paid"), [({}, 10), ({"goal_reward": 0}, 0)])
def test_the_step_into_a_goal_keeps_its_reward_unless_another_is_given(given, paid):
    def outcomes(state, action):
        yield 1, min(state + 1, 4), 10 * (state == 3), False

    world = from_function(outcomes, [0], ["on"], goals=[4], **given)
    for task in (world.task(), world.task([4, 4]), jax.jit(world.task)(4)):
        assert jo.solve(task).values[0] == pytest.approx(0.9**3 * paid)
        assert jo.step(jax.random.key(0), task, 3, 0)[1:] == (paid, True)
    run = jo.learn(jax.random.key(0), task, jo.agents.MacroQ(alpha=1.0), steps=40)
    assert run.q[3, 0] == paid


def test_jit_keeps_apart_worlds_that_differ_only_in_their_labels():
    traced = []

    @jax.jit
    def through(world):
        traced.append(world.labels)
        return world

    nodes = [(0, 1), (False, True), ("a", "b"), ("a", "b")]
    worlds = [from_graph(nx.path_graph(each)) for each in nodes]
    worlds.append(cloudpickle.loads(cloudpickle.dumps(worlds[0])))
    assert [str(through(world).labels[1]) for world in worlds] == ["1", "True", "b", "b", "1"]
    assert len(traced) == len({repr(shapes_of(world)) for world in worlds}) == 3
    assert len(repr(from_graph(nx.path_graph(1000)).labels)) < 100


def test_a_graphs_values_are_its_distances():
    graph = nx.relabel_nodes(nx.gnm_random_graph(12, 40, seed=0, directed=True), "node {}".format)
    world = from_graph(graph, starts=["node 3"], goals=["node 7"], success=1, goal_reward=-1)
    distances = nx.shortest_path_length(graph, target="node 7")
    values = jo.solve(world.task(discount=0.5)).values
    np.testing.assert_allclose(values, [2 * 0.5 ** distances[n] - 2 for n in world.labels], 1e-5)
    assert world.labels == tuple(graph) and world.dynamics.start[world.state_of("node 3")] == 1


def test_weights_interpolate_as_scipy_does():
    low, high, counts = [0, -1, 2], [1, 1, 5], [2, 5, 3]
    world = from_continuous(
        lambda point, _: [(1, point, 0, False)], [low], [0], low=low, high=high, resolution=counts
    )
    rng = np.random.default_rng(0)
    values, points = rng.random(30), rng.uniform(np.subtract(low, 0.5), np.add(high, 0.5), (50, 3))
    scipys = RegularGridInterpolator([*map(np.linspace, low, high, counts)], values.reshape(counts))
    for states, weights in grid_weights(world, points), jax.jit(grid_weights)(world, points):
        found = (values[states] * np.asarray(weights)).sum(axis=-1)
        np.testing.assert_allclose(found, scipys(points.clip(low, high)), atol=1e-5)


@pytest.mark.parametrize("real", [float, np.float32])
def test_rounding_makes_no_edge_and_refuses_no_start(real):
    def outcomes(point, _):
        return [(1, (point[0] + real(0.2),), 0, False)]

    mdp = line(outcomes, starts=[(0.7,)], high=[real(0.7)], resolution=8).dynamics
    assert (mdp.probabilities > 0).sum() == 8 and mdp.start[7] == 1
    assert mdp.successors[mdp.probabilities > 0].tolist() == [2, 3, 4, 5, 6, 7, 7, 7]


def test_the_action_at_a_point_is_one_that_is_available_there():
    world, q = line(), np.array([[-np.inf, 1, 2], [9, 5, -np.inf], [-np.inf, -np.inf, 3]])
    for point, best in {0.0: 2, 0.25: 1, 0.5: 0, 1.0: 2}.items():
        states, weights = grid_weights(world, [point])
        assert (weights @ q[states]).argmax() == best
    points = np.array([[0], [0.25], [0.5], [0.6], [0.9], [1]])
    for choose in (grid_action, jax.jit(grid_action)):
        assert choose(world, q, points).tolist() == [2, 1, 0, 0, 2, 2]


def test_a_step_on_the_grid_has_the_mean_of_the_continuous_one():
    def noisy(point, _):
        return [(0.25, (point[0] + 0.3,), 1, False), (0.75, (point[0] / 3,), 2, False)]

    world = line(noisy, starts=[(0.1,)])
    mdp, places = jax.device_get(world.dynamics), np.ravel(world.labels)
    means = (mdp.probabilities * places[mdp.successors]).sum(axis=(1, 2))
    np.testing.assert_allclose(means, np.minimum(places + 0.3, 1) / 4 + places / 4, rtol=1e-6)
    np.testing.assert_allclose((mdp.probabilities * mdp.rewards).sum(axis=(1, 2)), 1.75)
    np.testing.assert_allclose(mdp.start, [0.8, 0.2, 0])


def test_mountain_cars_values_are_what_its_policy_earns_in_gymnasium():
    world = jo.domains.mountain_car()
    q = np.asarray(jo.solve(world.task()).q)
    env, errors, lengths = gymnasium.make("MountainCar-v0"), [], []

    def q_at(point):
        states, weights = jax.device_get(grid_weights(world, point))
        return weights @ q[states]

    for seed in range(10):
        (point, _), steps, done = env.reset(seed=seed), 0, False
        predicted = q_at(point).max()
        while not done:
            point, _, terminated, truncated, _ = env.step(q_at(point).argmax())
            steps, done = steps + 1, terminated or truncated
        errors.append(predicted + (1 - 0.99**steps) / 0.01)
        lengths.append(steps)
    assert np.mean(lengths) < 110 and np.abs(errors).mean() < 2


def test_mountain_car_is_known_to_the_commands():
    result = CliRunner().invoke(app, ["info", "mountain-car", "--resolution", "11", "--json"])
    facts = json.loads(result.stdout)
    assert [facts[name] for name in ("rows", "cols", "states", "actions")] == [11, 11, 121, 3]
