import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import plain
import pytest
from support import (
    KEY,
    corridor,
    keys,
    random_mdp,
    random_options,
    self_loops,
    walk_to_the_end,
)

import jaxopts as jo
from jaxopts.agents import MacroQ


@pytest.mark.parametrize(("rewards", "value"), [((0, 1), 0.6561), ((-1, 0), -3.439)])
def test_a_five_step_option_discounts_each_of_its_rewards(rewards, value):
    agent = MacroQ(alpha=0.5, epsilon=1)
    run = jo.learn(KEY, corridor(*rewards), agent, walk_to_the_end(), steps=2000)
    assert run.q[0].tolist() == pytest.approx([value, value], rel=1e-5)
    assert run.episodes == 400 and run.q[1, 1] == -np.inf


@pytest.mark.parametrize("padding", [0, 40])
@pytest.mark.parametrize(
    ("epsilon", "shares"), [(0, [0.5, 0, 0.5]), (0.3, [0.45, 0.1, 0.45]), (1, [1 / 3] * 3)]
)
def test_ties_and_exploration_are_uniform_over_available_slots(epsilon, shares, padding):
    q = jnp.array([[1, 0, 1] + [-np.inf] * (1 + padding)])
    draws = jax.random.uniform(KEY, (40_000, 2))
    slots = jax.vmap(lambda d: MacroQ(epsilon=epsilon).choose(q, jnp.int32(0), d, 0))(draws)
    found = np.bincount(slots) / len(slots)
    np.testing.assert_allclose(found, shares, atol=0.01)
    assert (found == 0).tolist() == [share == 0 for share in shares]


@pytest.mark.parametrize("kind", [MacroQ, jo.agents.IntraOptionQ])
def test_a_cut_off_episode_still_bootstraps(kind):
    """One learns from whole choices, and the other from single steps."""
    run = jo.learn(KEY, self_loops([1]), kind(alpha=0.5), steps=2000, episode_limit=5)
    assert run.q[0, 0] == pytest.approx(10, rel=1e-5) and run.episodes == 400


def test_an_option_cut_by_the_episode_limit_learns_but_one_cut_by_steps_does_not():
    mdp, options = corridor(-1, 0), walk_to_the_end(primitives=False)
    limited = jo.learn(KEY, mdp, MacroQ(alpha=1), options, steps=3, episode_limit=3)
    assert limited.q[0, 1] == pytest.approx(-2.71)
    stopped = jo.learn(KEY, mdp, MacroQ(alpha=1), options, steps=3)
    assert stopped.q[0, 1] == 0 and stopped.total_reward == -3 and stopped.decisions == 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Impatient(MacroQ):
    def interrupts(self, memory, state, slot, next_state):
        return True


def test_a_callee_is_not_interrupted_and_without_a_slot_teaches_nothing():
    how = {"initiation": np.ones((1, 6), bool), "policy": np.zeros((1, 6), int)}
    callee = jo.OptionSet.from_arrays(**how, termination=[[0, 0, 1, 0, 1, 0]])
    how |= {"policy": how["policy"] + 1, "termination": np.zeros((1, 6)), "primitives": False}
    problem = corridor(-1.0), Impatient(alpha=0.5), jo.OptionSet.from_arrays(**how, calls=callee)
    run = jo.learn(KEY, *problem, steps=4)
    # The caller is cut short where its callee ends, and each of those two steps is learnt once.
    assert run.decisions == 2 and run.q[:4, 1].tolist() == pytest.approx([-0.95, 0, -0.95, 0])


def test_a_run_with_no_choice_idles_and_says_so():
    options = walk_to_the_end(beta=1.0, primitives=False)
    run = jo.learn(KEY, corridor(-1, 0), MacroQ(alpha=1), options, steps=3)
    assert run.stranded and run.total_reward == -1 and run.state.position == 1
    assert run.q[0, 1] == -1 and not np.isnan(run.q).any()


@pytest.mark.parametrize(
    ("seed", "alpha", "epsilon", "discount", "limit"),
    [(0, 0.1, 0.01, 0.9, 1000), (1, 0.5, 0.3, 0.6, 4), (2, 1.0, 0.1, 1.0, 7)],
)
def test_it_agrees_with_a_plain_implementation(seed, alpha, epsilon, discount, limit):
    mdp, options = random_mdp(seed, discount=discount), random_options(seed)

    def summary(key):
        agent = MacroQ(alpha=alpha, epsilon=epsilon)
        run = jo.learn(key, mdp, agent, options, steps=150, episode_limit=limit)
        return run.total_reward, run.episodes, run.decisions, jnp.nan_to_num(run.q, neginf=0).sum()

    ours, lists = np.array(jax.vmap(summary)(keys(4000))), plain.as_lists(mdp, options)
    theirs = np.array([plain.macro_q(lists, n, 150, alpha, epsilon, limit) for n in range(1500)]).T
    error = np.sqrt(ours.var(axis=1) / 4000 + theirs.var(axis=1) / 1500)
    assert (abs(ours.mean(axis=1) - theirs.mean(axis=1)) <= 4 * error).all()


@pytest.mark.parametrize(
    ("steps", "points", "expected"), [(10, 4, [3, 5, 8, 10]), (2, 3, [1, 2, 2])]
)
def test_the_curve_is_taken_at_rounded_up_steps(steps, points, expected):
    run = jo.learn(KEY, self_loops([1]), MacroQ(), steps=steps, points=points)
    assert run.curve.tolist() == expected and run.total_reward == steps


def test_the_total_keeps_counting_past_the_precision_of_float32():
    mdp = dataclasses.replace(
        corridor(1, 1), rewards=np.array([2.0**25, 1, 1, 1, 1, 0]).reshape(6, 1, 1)
    )
    assert jo.learn(KEY, mdp, MacroQ(), steps=5).total_reward == 2**25 + 4


def test_reward_noise_is_gaussian():
    mdp = self_loops([1], reward_noise=0.5)
    rewards = np.diff(jo.learn(KEY, mdp, MacroQ(), steps=8000, points=8000).curve)
    assert rewards.mean() == pytest.approx(1, abs=0.025)
    assert (abs(rewards - 1) < 0.5).mean() == pytest.approx(0.6827, abs=0.02)


def test_parts_under_scan_take_the_steps_of_one_long_run():
    mdp, options = random_mdp(3), random_options(3)
    agent = MacroQ(alpha=optax.linear_schedule(0.5, 0.1, 80), epsilon=0.2)

    def part(state, steps):
        run = jo.learn(KEY, mdp, agent, options, steps=steps, episode_limit=9, state=state)
        return run.state, run.total_reward

    state, totals = jax.lax.scan(lambda state, _: part(state, 7), part(None, 0)[0], length=20)
    whole, total = part(None, 140)
    chex.assert_trees_all_equal(state, whole)
    assert totals.sum() == pytest.approx(float(total), rel=1e-5)


def test_schedules_see_the_step_count():
    averaging = MacroQ(alpha=lambda step: 1 / (step + 1))
    run = jo.learn(KEY, self_loops([0], discount=0, reward_noise=1.0), averaging, steps=50)
    assert run.q[0, 0] == pytest.approx(float(run.total_reward) / 50, rel=1e-4)
    cooling = MacroQ(epsilon=optax.piecewise_constant_schedule(1.0, {1000: 0}))
    curve = jax.jit(lambda a: jo.learn(KEY, self_loops([0, 1], 0), a, steps=2000, points=2).curve)
    early, late = np.diff(curve(cooling), prepend=0)
    assert 430 < early < 570 and late == 1000


def test_one_compilation_serves_any_numbers():
    world = jo.domains.open_grid(4, 4)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def total(key, agent, discount, goal, r):
        options = jo.discovery.small_world(key, world, r=r)
        return jo.learn(key, world.task(goal, discount), agent, options, steps=200).total_reward

    first = total(KEY, MacroQ(alpha=0.1, epsilon=0.1), 0.9, 3, 2.0)
    assert first != total(jax.random.key(1), MacroQ(alpha=1, epsilon=0), 0.5, 7, 0.0)


def test_a_run_is_bit_identical_in_any_batch(optimised):
    optimised(compare_batches)


def compare_batches():
    world = jo.domains.four_rooms(step_reward=-0.137, goal_reward=3.31)

    @jax.jit
    def one(key):
        mdp = dataclasses.replace(world.sample_task(key), reward_noise=0.1)
        options = jo.discovery.small_world(key, world, r=1.5, count=50)
        run = jo.learn(key, mdp, MacroQ(alpha=0.3, epsilon=0.1), options, steps=3000)
        return run.total_reward, run.curve, run.q

    many = jax.vmap(one)(keys(200))
    chex.assert_trees_all_equal(jax.vmap(one)(keys(200)[-7:]), tuple(x[-7:] for x in many))
    chex.assert_trees_all_equal(one(keys(200)[5]), tuple(x[5] for x in many))


def test_starts_that_were_swapped_in_as_a_leaf_are_never_ignored():
    world = jo.domains.open_grid(1, 4)
    old, new = world.dynamics.start, jnp.array([0.7, 0.1, 0.1, 0.1])
    swapped = jax.tree.map(lambda leaf: new if leaf is old else leaf, world)
    built = dataclasses.replace(world, dynamics=swapped.dynamics)

    def total(world):
        return jo.learn(KEY, world.task(3), MacroQ(), steps=200).total_reward

    def swapping(start):
        return total(jax.tree.map(lambda leaf: start if leaf is old else leaf, world))

    assert total(swapped) == total(built) == jax.jit(total)(swapped) == jax.jit(swapping)(new)
    assert total(built) != total(world)


@pytest.mark.parametrize("starts", [range(6), [4], [0, 2, 5]], ids=["all", "one", "some"])
def test_a_task_takes_the_same_steps_whether_or_not_it_has_tables_of_its_own(starts):
    start = np.bincount(starts, minlength=6) / len(starts)
    dynamics = dataclasses.replace(random_mdp(4), start=start)
    world = jo.Domain(dynamics=dynamics, goals=range(6), goal_reward=2.5)

    def curve(mdp):
        return jo.learn(KEY, mdp, MacroQ(epsilon=0.5), steps=300, episode_limit=4).curve

    shared = jax.vmap(lambda goal: curve(world.task(goal)))(world.goals)
    np.testing.assert_array_equal(shared, jax.vmap(curve)(jax.vmap(world.task)(world.goals)))


def test_goals_take_no_memory_in_a_batch():
    world = jo.domains.open_grid(40, 40)

    def total(goal, world):
        return jo.learn(KEY, world.task(goal), MacroQ(), steps=10).total_reward

    program = jax.jit(jax.vmap(total, (0, None))).lower(world.goals[:256], world).compile()
    assert (
        program.memory_analysis().temp_size_in_bytes < 2.5 * 256 * world.dynamics.available.size * 4
    )


@pytest.mark.parametrize("wide", [False, True])
def test_nested_vmap_with_strict_promotion_and_either_precision(wide):
    with jax.enable_x64(wide):
        world = jo.domains.open_grid(3, 3)

        def q(key, alpha, goal):
            options = jo.discovery.small_world(key, world)
            return jo.learn(key, world.task(goal), MacroQ(alpha=alpha), options, steps=100).q

        grid = jax.vmap(jax.vmap(q, (0, None, 0)), (None, 0, None))
        arguments = keys(3), jnp.array([0.0, 0.5]), world.goals[:3]
        with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
            tables = grid(*arguments)
    assert tables.shape == (2, 3, 9, 5) and tables.dtype == (np.float64 if wide else np.float32)
    assert not np.asarray(tables)[0].any() and np.asarray(tables)[1].any()


def test_a_float32_problem_gives_the_same_run_with_x64_on():
    problem = random_mdp(0), MacroQ(), random_options(0)
    narrow = jo.learn(KEY, *problem, steps=200)
    with jax.enable_x64(True):
        wide = jo.learn(KEY, *problem, steps=200)
    chex.assert_trees_all_equal(wide, narrow, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MacroQ(alpha=2), "alpha must be between 0 and 1, not 2"),
        (lambda: MacroQ(epsilon="high"), "epsilon must be a number"),
        (lambda: jo.learn(KEY, corridor(), MacroQ(), steps=2**31), "steps must be"),
        (lambda: jo.learn(KEY, corridor(), MacroQ(), steps=1, episode_limit=0), "episode_limit"),
        (lambda: jo.learn(0, corridor(), MacroQ(), steps=1), "key must be a JAX random key"),
        (lambda: jo.learn(keys(3), corridor(), MacroQ(), steps=1), "use jax.vmap"),
        (lambda: jo.learn(KEY, jo.domains.taxi(), MacroQ(), steps=1), "world.task"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_run_cannot_go_on_with_other_slots():
    state = jo.learn(KEY, corridor(), MacroQ(), walk_to_the_end(), steps=3).state
    with pytest.raises(ValueError, match="state 0, slot 0: the slot is on offer in only one"):
        jo.learn(KEY, corridor(), MacroQ(), walk_to_the_end(primitives=False), steps=3, state=state)
    with pytest.raises(ValueError, match="state holds the tables"):
        jo.learn(KEY, corridor(), MacroQ(), steps=3, state=state)
