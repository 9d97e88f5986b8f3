import jax
import networkx as nx
import numpy as np
import plain
import pytest
from support import keys

import jaxopts as jo


def outcomes(mdp, state, action):
    chances = np.bincount(mdp.successors[state, action], mdp.probabilities[state, action])
    return {target: chance for target, chance in enumerate(chances) if chance}


def test_four_rooms_slips_to_the_other_three_directions():
    world = jo.domains.four_rooms(success=2 / 3)
    at = world.state_at
    expected = {at(1, 2): 2 / 3, at(2, 1): 1 / 9, at(1, 1): 2 / 9}
    assert outcomes(world.dynamics, at(1, 1), 3) == pytest.approx(expected)
    assert world.num_states == len(world.goals) == 104


def test_states_are_numbered_row_by_row():
    assert jo.domains.open_grid(2, 3).state_at(1, 0) == 3


@pytest.mark.parametrize(
    ("moves", "slip", "action", "expected"),
    [
        (4, "sideways", 0, {1: 0.8, 3: 0.1, 5: 0.1}),
        (8, "sideways", 1, {2: 0.8, 0: 0.1, 8: 0.1}),
        (8, "others", 2, dict.fromkeys([0, 1, 2, 3, 6, 7, 8], 0.2 / 7) | {5: 0.8}),
    ],
)
def test_moves_and_slip_conventions(moves, slip, action, expected):
    world = jo.domains.open_grid(3, 3, moves=moves, slip=slip)
    assert outcomes(world.dynamics, 4, action) == pytest.approx(expected)


def test_a_task_pays_and_ends_on_entering_any_of_its_goals():
    mdp = jo.domains.open_grid(1, 4, success=1).task([0, 3], discount=0.5)
    left, right = (2, 2), (3, 3)
    assert [mdp.rewards[1][left], mdp.rewards[1][right], mdp.rewards[2][right]] == [51, -1, 51]
    assert mdp.terminates[1][left] and not mdp.terminates[1][right]
    assert mdp.start.tolist() == [0, 0.5, 0.5, 0] and mdp.discount == 0.5


def test_tasks_can_be_drawn_under_vmap():
    tasks = jax.jit(jax.vmap(jo.domains.open_grid(2, 2).sample_task))(keys(2000))
    np.testing.assert_allclose((tasks.start == 0).mean(axis=0), 0.25, atol=0.04)


def test_success_can_be_traced():
    chances = jax.vmap(lambda p: jo.domains.four_rooms(success=p).task(0).probabilities[5, 0, 0])
    np.testing.assert_allclose(chances(np.array([0.5, 1])), [0.5, 1])


def test_taxi_offers_only_legal_actions():
    world = jo.domains.taxi()
    mdp = world.task()
    assert mdp.num_states == 401 and world.goals.tolist() == [400]
    assert np.count_nonzero(mdp.start) == 300
    # Each of the 16 passenger and destination pairs has 2 × 34 moves; 12 pick-ups, 4 drop-offs.
    assert mdp.available.sum(axis=0).tolist() == [320, 320, 224, 224, 12, 4]
    assert not mdp.available[400].any()
    assert (mdp.rewards[:400][mdp.successors[:400] == 400] == 50).all()
    assert all(nx.has_path(plain.graph(mdp), state, 400) for state in (0, 199, 399))


def test_taxi_slips_only_into_open_cells():
    mdp = jo.domains.taxi().dynamics

    def moves(row, column, action):
        found = outcomes(mdp, 16 * (5 * row + column), action)
        return {divmod(state // 16, 5): chance for state, chance in found.items()}

    assert moves(2, 2, 0) == pytest.approx({(1, 2): 0.8, (2, 1): 0.1, (2, 3): 0.1})
    assert moves(1, 1, 0) == pytest.approx({(0, 1): 0.8, (1, 0): 0.2})
    assert moves(4, 0, 0) == pytest.approx({(3, 0): 1})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jo.domains.open_grid(0, 3), "rows must be a whole number"),
        (lambda: jo.domains.open_grid(10**5, 10**5), "past the limit"),
        (lambda: jo.domains.four_rooms(success=1.2), "success must be between 0 and 1"),
        (lambda: jo.domains.four_rooms(moves=6), "moves must be 4 or 8"),
        (lambda: jo.domains.four_rooms(slip="sidewise"), 'did you mean "sideways"'),
        (lambda: jo.domains.four_rooms().task(104), "goal must be between 0 and 103"),
        (lambda: jo.domains.four_rooms().task(1.5), "goal must be a state's number"),
        (lambda: jo.domains.four_rooms().task(1, discount=2), "discount must be between"),
        (lambda: jo.domains.four_rooms().state_at(0, 0), "cell 0,0 is a wall"),
        (lambda: jo.domains.four_rooms().task((9, 9)), r"give state_at\(9, 9\)"),
        (lambda: jo.domains.four_rooms(step_reward=np.ones(4)), "must be one number"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
