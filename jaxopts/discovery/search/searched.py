"""Options and primitives that are picked from other methods' sets, by racing them in simulation."""

import functools
from collections.abc import Sequence

import jax

from jaxopts.agents.intra_option_q import IntraOptionQ
from jaxopts.core.checks import check_count, check_switch
from jaxopts.core.mdp import MDP, check_one_task
from jaxopts.core.options import OptionSet
from jaxopts.core.options.batches import in_a_usual_shape
from jaxopts.core.pytrees import require_concrete
from jaxopts.discovery.repeat import repeat
from jaxopts.discovery.search.racing import HEAT, Track, race, shuffled
from jaxopts.discovery.search.recipes import MAX_OPTIONS, Pool, Recipe
from jaxopts.discovery.shared.path_options import check_world_size
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.domain import Domain, as_domain
from jaxopts.engine.agent import Agent, checked_inputs
from jaxopts.engine.run import MAX_STEPS

_MAX_STATES, _MAX_RUNS, _MAX_WIDTH = 4096, 10**7, 16
_ROUNDS, _STEPS = 3, 40_000
_FIRST: Sequence[Recipe] = (Recipe(), Recipe(stickiness=0.1))


@traits(
    one_set_per="seed",
    learnt=True,
    cost=["runs", "steps"],
    default_cost=lambda world, arguments: arguments["runs"] * _STEPS,
    tuned=True,
)
def searched(
    key: jax.Array,
    world: Domain | MDP,
    *,
    agent: Agent | None = None,
    steps: int | None = None,
    runs: int = 12_000,
    replace: bool = False,
) -> OptionSet:
    """The options and primitives with which an agent earned most, in races on the world's goals.

    In each of three rounds, the two best sets so far race against all that differ from them in one
    choice, such as another method's options added, or one option dropped. It runs on the host, and
    with the defaults it takes about a minute on four rooms.

    Args:
        key: a random key.
        world: a domain, or an MDP, with at most 4,096 states. To score the set on goals that the
            search has not seen, leave those out of the domain's `goals` or `goal_sets`.
        agent: the learner that the set is for; by default `IntraOptionQ(alpha=0.5, epsilon=0.001)`,
            and in a spec the configuration's.
        steps: the length of each run, over which the total reward counts; by default 40,000, and
            in a spec the spec's.
        runs: the most runs that the whole search may simulate, which is at least 96.
        replace: whether options may take the place of actions that lead somewhere. An agent often
            learns faster then, but the set may lower a task's optimal value.
    """
    world = as_domain(world)
    agent = IntraOptionQ(alpha=0.5, epsilon=0.001) if agent is None else agent
    steps = _STEPS if steps is None else steps
    check_switch("replace", replace)
    check_count("steps", steps, 1, MAX_STEPS)
    check_count("runs", runs, _ROUNDS * len(_FIRST) * HEAT, _MAX_RUNS)
    check_one_task(world.dynamics, "world")
    check_world_size("searched", world.dynamics, _MAX_STATES)
    require_concrete("searched", world, key, agent)
    checked_inputs(world.dynamics, agent, repeat(key, world, prune=False))
    pool, best = Pool(key, world, replace), _FIRST
    for own_key in jax.random.split(key, _ROUNDS):
        track = Track(key=own_key, world=world, steps=steps)
        best = _improved(best, pool, track, agent, runs // HEAT // _ROUNDS)
    return pool.set_of(best[0])


def _improved(
    best: Sequence[Recipe], pool: Pool, track: Track, agent: Agent, heats: int
) -> Sequence[Recipe]:
    """The winners among some recipes and their neighbours, or as many of those as have a heat."""

    @functools.cache
    def set_of(recipe: Recipe) -> OptionSet:
        return in_a_usual_shape(pool.set_of(recipe), track.world.num_actions)

    def is_small(recipe: Recipe) -> bool:
        options = set_of(recipe)
        return options.num_options <= MAX_OPTIONS and options.width <= _MAX_WIDTH

    def score(recipe: Recipe, heat: int) -> float:
        return track.heat(heat, agent, set_of(recipe)).sum()

    changes = shuffled(track.key, [new for old in best for new in pool.changes(old)])
    rivals = [*filter(is_small, dict.fromkeys([*best, *changes]))][:heats]
    return race(rivals, score, heats)[: len(_FIRST)]
