import random

import jax
import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import corridor, random_mdp, random_options, self_loops, walk_to_the_end

import jaxopts as jo


def test_five_step_option_discounts_its_goal_reward_four_times():
    model = jo.option_model(corridor(), walk_to_the_end())
    assert model.reward[0, -1] == pytest.approx(0.9**4) and model.duration[0].tolist() == [1, 5]
    assert not model.transition[0, -1].any()
    assert model.available.tolist() == [[True, True]] + [[True, False]] * 4 + [[False, False]]


@given(st.integers(0, 1000), st.sampled_from([0, 0.8, 1]))
def test_it_agrees_with_a_plain_implementation(seed, discount):
    with jax.enable_x64(True):
        mdp, options = random_mdp(seed, discount=discount), random_options(seed)
        model = jo.option_model(mdp, options)
        expected = plain.option_model(plain.as_lists(mdp, options), 3)
    for ours, theirs in zip(
        (model.reward, model.transition, model.duration), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_it_agrees_with_monte_carlo_rollouts():
    mdp, options, rng = random_mdp(4), random_options(4), random.Random(0)
    model, m = jax.device_get(jo.option_model(mdp, options)), plain.as_lists(mdp, options)
    for state, slot in np.argwhere(model.available).tolist():
        samples = np.zeros((2000, 8))
        for sample in samples:
            rewards, ends, terminated, _ = zip(*plain.execute(m, state, slot, rng), strict=True)
            sample[:2] = np.polyval(rewards[::-1], 0.8), len(rewards)
            sample[2 + ends[-1]] = 0 if terminated[-1] else 0.8 ** len(rewards)
        pair = state, slot
        exact = [model.reward[pair], model.duration[pair], *model.transition[pair]]
        assert (abs(samples.mean(0) - exact) < 4.5 * samples.std(0) / 2000**0.5 + 3e-3).all()


@given(st.integers(0, 1000))
def test_value_iteration_on_the_model_gives_the_values_of_solve(seed):
    mdp, options = random_mdp(seed), random_options(seed)
    model, plan = jo.option_model(mdp, options), jo.solve(mdp, options)
    np.testing.assert_allclose(jo.solve(model).q, plan.q, atol=2e-5)
    np.testing.assert_allclose(jo.backup(model, plan.values), plan.q, atol=2e-5)


@pytest.mark.parametrize(
    ("reward", "discount", "total"), [(1, 0.5, 2), (0, 1, 0), (-1, 1, -np.inf), (2, 1, np.inf)]
)
def test_an_option_that_never_ends(reward, discount, total):
    model = jo.option_model(self_loops([reward], discount), walk_to_the_end(length=1))
    assert model.reward[0, 1] == total and model.duration[0].tolist() == [1, np.inf]
    assert model.transition[0, :, 0].tolist() == [discount, 0]


def test_a_trap_makes_only_the_durations_that_may_reach_it_infinite():
    # 0 leads to 1 or to the trap 2, and 1 leads to 3, where the option ends.
    moves = np.array([[0, 0.5, 0.5, 0], [0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]])[:, None]
    mdp = jo.MDP.from_dense(moves, [1, 4, 0, 0], discount=1)
    everywhere = np.ones((1, 4), int)
    options = jo.OptionSet.from_arrays(
        initiation=everywhere, policy=0 * everywhere, termination=[[0, 0, 0, 1]]
    )
    model = jo.option_model(mdp, options)
    assert model.duration[:, 1].tolist() == [np.inf, 1, np.inf, 1]
    assert model.reward[:, 1].tolist() == [3, 4, 0, 0] and model.transition[0, 1, 3] == 0.5


def test_models_work_under_vmap():
    sets = [random_options(seed) for seed in range(2)]
    batch = jax.vmap(jo.option_model, (None, 0))(random_mdp(0), jo.OptionSet.stack(sets))
    single = jo.option_model(random_mdp(0), sets[1])
    np.testing.assert_allclose(batch.transition[1], single.transition, atol=1e-6)


def test_a_model_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="past the limit"):
        jo.option_model(jo.domains.open_grid(150, 150).task())
