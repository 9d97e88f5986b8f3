"""Eigenoptions, covering options, named subgoals, and the Towers of Hanoi."""

import networkx as nx
import numpy as np
import plain
import pytest
from support import KEY

import jaxopts as jo
from jaxopts.analysis import audit
from jaxopts.discovery import covering, eigenoptions, subgoals
from jaxopts.sweeps.spec.reading import parse

ROOMS = jo.domains.four_rooms()


def test_point_options_raise_the_connectivity_of_four_rooms_to_its_known_values():
    sets = covering(KEY, ROOMS), eigenoptions(KEY, ROOMS, point=True)
    assert [options.initiation.sum(axis=1).tolist() for options in sets] == [[1] * 8] * 2
    found = [audit(ROOMS, options).connectivity[1] for options in sets]
    assert found == pytest.approx([0.064643, 0.053841], abs=1e-6)


def test_point_options_join_only_states_with_a_path_between_them():
    taxi = jo.domains.taxi()
    for options in (covering(KEY, taxi), eigenoptions(KEY, taxi, point=True)):
        assert options.initiation.sum() >= 4 and not audit(taxi, options).warnings


def test_the_eigenoptions_of_a_corridor_walk_to_the_peaks_of_cosines():
    options = eigenoptions(KEY, jo.domains.open_grid(1, 9, success=1), count=4)
    stops = [np.flatnonzero(row).tolist() for row in options.termination]
    assert stops == [[0], [8], [4], [0, 8]]
    assert (options.policy[0, 1:] == 2).all() and (options.policy[1, :-1] == 3).all()


def test_an_eigenoption_is_optimal_for_its_eigenvector_and_always_ends(x64):
    world = jo.domains.four_rooms()
    mdp, options = world.dynamics, eigenoptions(KEY, world, count=2)
    laplacian = nx.laplacian_matrix(plain.graph(mdp).to_undirected()).toarray()
    fiedler = np.linalg.eigh(laplacian)[1][:, 1]
    fiedler *= np.sign(fiedler[abs(fiedler).argmax()])
    transitions = np.pad(mdp.to_dense()[0], ((0, 1), (0, 1), (0, 1)))
    transitions[:, 4, 104] = transitions[104, :, 104] = 1  # a fifth action stops for good
    rewards = np.zeros((105, 5))
    rewards[:104, :4] = transitions[:104, :4, :104] @ fiedler - fiedler[:, None]
    plan = jo.solve(jo.MDP.from_dense(transitions, rewards, 0.9), tolerance=1e-14)
    actions = np.where(options.termination[0], 4, options.policy[0])
    assert plan.near_optimal(1e-8)[np.arange(104), actions].all()
    assert not audit(world, options).warnings


@pytest.mark.parametrize(
    "states", [[(3, 6), (7, 9)], [25, 62], "3,6 7,9", "(3, 6), (7, 9)", "25; 62"]
)
def test_subgoals_are_named_by_cell_or_by_state(states):
    table = {"name": "subgoals", "states": states}
    stored = parse({"steps": 1, "domain": {"name": "taxi"}, "options": table}).options[0]
    for given in (states, stored.parts[0].arguments["states"]):
        options = subgoals(KEY, ROOMS, given)
        assert ROOMS.cells[options.termination.argmax(axis=1)].tolist() == [[3, 6], [7, 9]]


@pytest.mark.parametrize(("discs", "pegs", "moves"), [(1, 3, 1), (4, 3, 15), (5, 4, 13)])
def test_hanoi_takes_its_known_number_of_moves(discs, pegs, moves):
    world = jo.domains.hanoi(discs, pegs, success=0.5, goal_reward=-1)
    assert world.num_states == pegs**discs
    assert jo.solve(world.task(discount=1)).values[0] == pytest.approx(-2 * moves, abs=1e-3)
    assert pegs > 3 or plain.graph(world.dynamics).number_of_edges() == 3 * (3**discs - 1)


@pytest.mark.parametrize(("per_side", "size"), [(1, 3), (2, 1), (3, 4), (10, 5)])
def test_generated_rooms_have_one_door_in_each_inner_wall(per_side, size):
    world = jo.domains.rooms(per_side, size)
    assert world.num_states == (per_side * size) ** 2 + 2 * per_side * (per_side - 1)
    assert nx.is_strongly_connected(plain.graph(world.dynamics))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: subgoals(KEY, ROOMS), "states must be a list"),
        (lambda: subgoals(KEY, ROOMS, "1,2,3"), "states must be a list"),
        (lambda: subgoals(KEY, ROOMS, (3, 6)), "for the cell"),
        (lambda: subgoals(KEY, ROOMS, [(0, 0)]), "is a wall"),
        (lambda: subgoals(KEY, ROOMS, [104]), "between 0 and 103"),
        (lambda: eigenoptions(KEY, ROOMS, discount=1), "discount must be"),
        (lambda: jo.domains.hanoi(30), "past the limit"),
        (lambda: jo.domains.rooms(10**6), "past the limit"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
