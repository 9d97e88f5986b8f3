import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.io import savemat
from support import KEY, random_mdp, random_options

import jaxopts as jo

RNG = np.random.default_rng(0)
P = RNG.dirichlet(np.ones(5), (5, 2)) * (RNG.random((5, 2, 5)) < 0.5) + np.eye(5)[:, None]
P /= P.sum(axis=-1, keepdims=True)
R = RNG.normal(size=P.shape)
PAIR_R = (P * R).sum(axis=-1)


def by_action(table):
    return [sparse.csr_matrix(table[:, action]) for action in range(2)]


def boxed(table):
    return np.fromiter(table.swapaxes(0, 1), object)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Taxi-v4", [-1.263323, 6.327464, 7.93]),
        ("FrozenLake-v1", [0.068891, 0.542026, 0.823529]),
        ("CliffWalking-v1", [-7.458134, -12.247898, -13]),
    ],
)
def test_gymnasium_start_values(x64, name, values):
    for discount, value in zip((0.9, 0.99, 1), values, strict=True):
        mdp = jo.MDP.from_gymnasium(gymnasium.make(name), discount=discount)
        plan = jo.solve(mdp)
        assert plan.converged and float(mdp.start @ plan.values) == pytest.approx(value, abs=2e-6)


def test_a_table_may_be_a_wrappers_own_or_stand_alone():
    table = {0: {0: [(0.5, 0, 1, False), (0.5, 1, 3, True)]}, 1: {0: [(1, 1, 0, True)]}}
    wrapper = gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
    wrapper.P = table
    for source in (table, gymnasium.wrappers.TimeLimit(wrapper, 9)):
        assert jo.solve(jo.MDP.from_gymnasium(source, 1.0)).values.tolist() == [4, 0]


class Windy(gymnasium.wrappers.TimeLimit):
    def step(self, action):
        return super().step(0)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (gymnasium.wrappers.TransformReward, [lambda reward: 10 * reward]),
        (gymnasium.wrappers.TransformAction, [lambda action: 3 - action, None]),
        (gymnasium.wrappers.FlattenObservation, []),
        (Windy, [9]),
    ],
)
def test_a_wrapper_that_the_table_does_not_show_is_refused(kind, arguments):
    lake = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("FrozenLake-v1"))
    assert jo.MDP.from_gymnasium(lake, 0.9).num_states == 16
    with pytest.raises(ValueError, match=f"the wrapper {kind.__name__} has its own step"):
        jo.MDP.from_gymnasium(gymnasium.wrappers.TimeLimit(kind(lake, *arguments), 9), 0.9)


def test_a_subclass_with_its_own_step_is_refused():
    class Generous(type(gymnasium.make("FrozenLake-v1").unwrapped)):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, 10 * reward, *rest

    with pytest.raises(ValueError, match="Generous has its own step"):
        jo.MDP.from_gymnasium(Generous(), 0.9)


def test_an_environment_without_a_table_is_refused():
    with pytest.raises(ValueError, match="CartPoleEnv has no transition table"):
        jo.MDP.from_gymnasium(gymnasium.make("CartPole-v1"), discount=0.9)


@pytest.mark.parametrize(
    ("transitions", "rewards", "layout"),
    [
        (P, R, None),
        (P.tolist(), PAIR_R.tolist(), "sas"),
        (P.swapaxes(0, 1), R.swapaxes(0, 1), None),
        (P.swapaxes(0, 1), PAIR_R, "ass"),
        (P.swapaxes(0, 1), PAIR_R.T, "ass"),
        (P.swapaxes(1, 2), R.swapaxes(1, 2), None),
        (P.swapaxes(1, 2), PAIR_R, "ssa"),
        (P.astype(">f8"), R.astype(">f4"), None),
        (boxed(P), boxed(R), None),
        (by_action(P), by_action(R), None),
        (by_action(P), PAIR_R, "ass"),
        (sparse.csr_array(P.reshape(10, 5)), PAIR_R.ravel(), "sas"),
        (sparse.coo_array(P.swapaxes(0, 1).reshape(10, 5)), PAIR_R, "ass"),
        (sparse.csc_array(P.reshape(10, 5)), sparse.csr_array(R.reshape(10, 5)), "sas"),
    ],
)
def test_every_form_of_the_arrays_gives_the_same_mdp(transitions, rewards, layout):
    mdp = jo.MDP.from_dense(transitions, rewards, discount=0.9, layout=layout)
    np.testing.assert_allclose(mdp.to_dense()[0], P, atol=1e-6)
    np.testing.assert_allclose(mdp.to_dense("ass")[0], P.swapaxes(0, 1), atol=1e-6)
    np.testing.assert_allclose(mdp.to_dense()[1], PAIR_R, atol=1e-6)


def test_a_states_reward_is_paid_on_leaving_it():
    rewards = jo.MDP.from_dense(P, np.arange(5), discount=0.9).to_dense()[1]
    np.testing.assert_allclose(rewards, np.arange(5)[:, None].repeat(2, 1), atol=1e-6)


def test_sparse_matrices_are_never_densified():
    states = 200_000
    forward = sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states)
    mdp = jo.MDP.from_dense([forward, sparse.eye_array(states)], [forward, 0 * forward], 0.5)
    assert mdp.successors.shape == (states, 2, 1)
    np.testing.assert_allclose(jo.solve(mdp).values, 2, rtol=1e-6)


@given(st.integers(0, 1000))
def test_dense_arrays_have_the_values_of_an_mdp_that_terminates(seed):
    mdp = random_mdp(seed, ending=0.3)
    transitions, rewards = mdp.to_dense()
    expected = DiscreteDP(rewards, transitions, 0.8).solve().v[:6]
    np.testing.assert_allclose(jo.solve(mdp).values, expected, atol=1e-4)
    again = jo.MDP.from_dense(transitions, rewards, discount=0.8)
    np.testing.assert_array_equal(again.available[:6], mdp.available)


@pytest.mark.parametrize("world", [jo.domains.four_rooms, jo.domains.taxi])
def test_a_goal_needs_no_extra_state(world):
    mdp = world().task()
    again = jo.MDP.from_dense(*mdp.to_dense(), discount=0.9)
    np.testing.assert_allclose(jo.solve(again).values, jo.solve(mdp).values, atol=1e-4)


def test_terminal_states_end_episodes():
    problem = {"transitions": [[[0, 1]], [[0, 1]]], "rewards": [3, 7], "terminal": [False, True]}
    on_entry = jo.MDP.from_dense(**problem, discount=1, rewards_on="entry")
    assert jo.solve(on_entry).values.tolist() == [7, 0]
    mdp = jo.MDP.from_dense(**problem | {"rewards": [-1, -1]}, discount=1)
    assert jo.solve(mdp).values.tolist() == [-1, 0]
    assert jo.learn(KEY, mdp, jo.agents.MacroQ(), steps=9).episodes == 9
    with pytest.raises(ValueError, match=r"state 1, action 0: .* never be paid.*rewards_on"):
        jo.MDP.from_dense(np.ones((2, 3, 2)) / 2, [[0] * 3, [7] * 3], 1, terminal=[0, 1])


@pytest.mark.parametrize("wrap", [lambda build: build, jax.jit])
def test_a_terminal_states_own_reward_is_counted(wrap):
    def build(rewards):
        return jo.MDP.from_dense(np.eye(3)[[1, 2, 0], None], rewards, 0.9, terminal=[0, 0, 1])

    values = jo.solve(wrap(build)(np.array([-0.04, -0.04, 1]))).values
    np.testing.assert_allclose(values, [-0.04 + 0.9 * 0.86, 0.86, 1], rtol=1e-5)


def chain_paying(rewards):
    transitions = np.stack([np.eye(4)[[1, 2, 3, 3]]] * 2)
    return jo.MDP.from_dense(transitions, rewards, 0.9, layout="ass", terminal=[0, 0, 0, 1])


@pytest.mark.parametrize("by_state", [[-0.04, -0.04, -0.04, 1], [-0.04, -1, -0.04, -1]])
@pytest.mark.parametrize("shape", [(4, 2), (2, 4, 4)])
def test_a_terminal_states_own_reward_is_never_dropped(by_state, shape):
    with pytest.raises(ValueError, match=r"state 3, action 0: .* never be paid"):
        chain_paying(np.broadcast_to(np.array(by_state)[:, None], shape))


@pytest.mark.parametrize(
    ("rewards", "value"),
    [
        (np.ones((4, 2)), 2.71),
        (np.tile([-1, -2], (4, 1)), -2.71),
        (np.broadcast_to([0, 0, 0, 10], (2, 4, 4)), 8.1),
    ],
)
def test_what_every_step_pays_is_no_reward_of_a_terminal_state(rewards, value):
    assert jo.solve(chain_paying(rewards)).values[0] == pytest.approx(value)


def test_gradients_reach_dense_arrays(x64):
    def value(transitions, rewards):
        return jo.solve(jo.MDP.from_dense(transitions, rewards, discount=0.9)).values[0]

    policy = DiscreteDP(PAIR_R, P, 0.9).solve().sigma
    visits = np.linalg.inv(np.eye(5) - 0.9 * P[np.arange(5), policy])[0]
    expected = visits[:, None] * np.eye(2)[policy]
    np.testing.assert_allclose(jax.grad(value, 1)(P, PAIR_R), expected, atol=1e-8)
    np.testing.assert_allclose(jax.grad(value, (0, 1))(P, PAIR_R)[1], expected, atol=1e-8)


def test_a_row_that_sums_to_more_than_one_is_refused():
    wrong = P.copy()
    wrong[3, 1] *= 1.075
    with pytest.raises(ValueError, match=r"state 3, action 1: probabilities sum to 1\.075"):
        jo.MDP.from_dense(wrong, R, discount=0.9)


def test_rounded_thirds_are_accepted(x64):
    mdp = jo.MDP.from_dense(np.full((3, 1, 3), 0.3333333), np.ones(3), discount=0.9)
    np.testing.assert_allclose(jo.solve(mdp).values, 10, rtol=1e-5)


def test_as_many_states_as_actions_need_a_layout():
    with pytest.raises(ValueError, match="ambiguous"):
        jo.MDP.from_dense(np.full((2, 2, 2), 0.5), np.ones(2), discount=0.9)


def test_a_dead_end_is_never_a_silent_way_out():
    moves = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    with pytest.raises(ValueError, match="state 1: every action has the reward −inf"):
        jo.MDP.from_dense(moves, [[-1, -2], [-np.inf, -np.inf]], 0.9, layout="sas")

    def build(cost):
        return jo.MDP.from_dense(moves, cost, 0.9, layout="sas", available=[[1, 1], [0, 0]])

    for mdp in (build(-1.0), jax.jit(build)(-1.0)):
        np.testing.assert_allclose(jo.solve(mdp).values, [-10, -10], rtol=1e-4)
    task = jo.Domain(dynamics=build(-1.0), goals=[1]).task()
    np.testing.assert_allclose(jo.solve(task).values, [-1, 0], rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_quantecons_state_action_pairs(tmp_path, form):
    listed = RNG.permutation(10)[:9]
    pairs = dict(zip(("s_indices", "a_indices"), np.divmod(listed, 2), strict=True))
    q, r = P.reshape(10, 5)[listed], PAIR_R.ravel()[listed]
    np.savez(tmp_path / "m.npz", Q=q, R=r, beta=0.8, **pairs)
    read = jo.domains.read_npz(tmp_path / "m.npz").task()
    for mdp in (jo.MDP.from_dense(form(q), r, 0.8, **pairs), read):
        expected = DiscreteDP(r, q, 0.8, **pairs).solve().v
        np.testing.assert_allclose(jo.solve(mdp).values, expected, atol=1e-5)


def test_a_files_goal_keeps_the_files_reward(tmp_path):
    chain = {"transitions": np.eye(3)[[1, 2, 2], None], "rewards": [0, 0, 10], "goals": [2]}
    np.savez(tmp_path / "m.npz", **chain)
    with pytest.raises(ValueError, match="state 2: it is a goal, so its reward 10 would never"):
        jo.domains.read_npz(tmp_path / "m.npz")
    np.savez(tmp_path / "m.npz", **chain, rewards_on="entry")
    values = jo.solve(jo.domains.read_npz(tmp_path / "m.npz").task()).values
    np.testing.assert_allclose(values, [9, 10, 0], rtol=1e-6)


def test_next_states_beside_arrays_that_are_not_used(tmp_path):
    arrays = {"transitions": [[1, 0], [-1, 0]], "rewards": [[1.0, 0], [4, 0]], "discount": 0.5}
    np.savez(tmp_path / "m.npz", **arrays, screens=np.array([{}]))
    with pytest.warns(UserWarning, match="not used: screens"):
        mdp = jo.domains.read_npz(tmp_path / "m.npz").task()
    assert jo.solve(mdp).values.tolist() == [3, 4]


@pytest.mark.parametrize("states", [5, 2])  # with two, the shape fits every layout
@pytest.mark.parametrize(
    "form", [lambda p: p.swapaxes(1, 2), boxed, lambda p: np.fromiter(by_action(p), object)]
)
def test_matlab_files_in_mdptoolboxs_forms(tmp_path, form, states):
    p, r = RNG.dirichlet(np.ones(states), (states, 2)), PAIR_R[:states]
    by_transition = r[..., None].repeat(states, axis=2)
    for rewards in (r, by_transition.swapaxes(1, 2), boxed(by_transition)):
        savemat(tmp_path / "m.mat", {"P": form(p), "R": rewards, "discount": 0.5})
        values = jo.solve(jo.domains.read_npz(tmp_path / "m.mat").task()).values
        np.testing.assert_allclose(values, DiscreteDP(r, p, 0.5).solve().v, atol=1e-5)


@pytest.mark.parametrize("penalty", [-np.inf, np.finfo(float).min])
def test_a_reward_of_minus_infinity_bars_its_action(penalty):
    transitions, rewards = P.copy(), PAIR_R.copy()
    transitions[2, 0], rewards[2, 0] = 0, penalty
    mdp = jo.MDP.from_dense(transitions, rewards, discount=0.9)
    assert np.argwhere(~mdp.available).tolist() == [[2, 0]] and jo.solve(mdp).q[2, 0] == -np.inf


@pytest.mark.parametrize(
    "arrays",
    [
        {"transitions": P, "rewards": R, "discount": 0.5},
        {"Q": P.astype(">f8"), "R": PAIR_R.astype(">f4"), "beta": 0.5},
        {"P": P.swapaxes(0, 1), "R": PAIR_R, "gamma": 0.5, "layout": "ass"},
        {"successors": np.indices(P.shape)[2], "probabilities": P, "rewards": R, "discount": 0.5},
    ],
)
def test_npz_files(tmp_path, arrays):
    np.savez(tmp_path / "m.npz", **arrays)
    values = jo.solve(jo.domains.read_npz(tmp_path / "m.npz").task()).values
    np.testing.assert_allclose(values, DiscreteDP(PAIR_R, P, 0.5).solve().v, atol=1e-5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"transitions": P}, '"rewards" is missing'),
        ({"transitions": P, "reward": R}, 'did you mean "rewards"'),
        ({"transitions": P, "rewards": np.ones(4)}, "rewards must have the shape"),
        ({"transitions": P[:, :, :4], "rewards": R}, "transitions must have the shape"),
        ({"transitions": P, "rewards": R, "discuont": 0.5}, 'did you mean "discount"'),
        ({"transitions": [[0], [2**32]], "rewards": [0, 0]}, "state 1, action 0: next state 4294"),
        ({"transitions": np.array([{}]), "rewards": R}, "plain arrays"),
    ],
)
def test_bad_npz_files_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "m.npz", **arrays)
    with pytest.raises(ValueError, match=f"m.npz: .*{message}"):
        jo.domains.read_npz(tmp_path / "m.npz")


@pytest.mark.parametrize(
    "make", [lambda: random_options(0), lambda: jo.discovery.random(KEY, jo.domains.taxi(), 5)]
)
def test_option_sets_save_and_load(tmp_path, make):
    options = make()
    options.save(tmp_path / "options")
    loaded = jo.OptionSet.load(tmp_path / "options")
    for name in ("menu", "policy", "termination", "primitives"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(options, name))
    assert loaded.option_at(0, -1) == options.option_at(0, -1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"rows": np.array([0, 1, 9])}, "damaged"),
        ({"termination": np.full((3, 6), 1.5)}, "damaged"),
        ({"policy": np.full((3, 6), -1)}, "damaged"),
    ],
)
def test_a_newer_or_damaged_option_file_is_refused(tmp_path, changes, message):
    path = tmp_path / "options.npz"
    random_options(0).save(path)
    np.savez(path, **dict(np.load(path)) | changes)
    with pytest.raises(ValueError, match=message):
        jo.OptionSet.load(path)


def test_a_float32_file_is_solved_in_float64(tmp_path, x64):
    thirds = np.full((3, 1, 3), 1 / 3, np.float32)
    np.savez(tmp_path / "m.npz", thirds, np.ones(3, np.float32), gamma=np.float32([0.9999]))
    values = jo.solve(jo.domains.read_npz(tmp_path / "m.npz").task()).values
    np.testing.assert_allclose(values, 10_000, rtol=1e-7)
