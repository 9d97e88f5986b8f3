"""What a figure needs to know of options: what they do, where they stop, and where they lead."""

import numpy as np
from matplotlib.axes import Axes

from jaxopts.core.options import OptionSet
from jaxopts.core.options.policies import policies_of
from jaxopts.core.options.questions import form_of, shared_policies
from jaxopts.domains.domain import Domain
from jaxopts.planning.endings import walks
from jaxopts.plots.chart import Chart, draw_jumps

_TRIES, _MAX_STEPS = 9, 20_000


def action_of(
    world: Domain, options: OptionSet, numbers: int | np.ndarray, states: np.ndarray
) -> np.ndarray:
    """The likeliest first action of each option in each state, by way of its likeliest callees."""
    rows, policy, _ = map(np.asarray, shared_policies(options))
    if form_of(options).plain:
        return policy[rows[numbers], states]
    picks = np.asarray(policies_of(world.dynamics.available, options).likeliest)
    pick = picks[rows[numbers], states]
    while (calls := pick >= world.num_actions).any():
        pick = np.where(calls, picks[(pick - world.num_actions).clip(0), states], pick)
    return pick.clip(0)


def chance_of_ending(
    options: OptionSet, numbers: int | np.ndarray, states: np.ndarray
) -> np.ndarray:
    """β of each option in each state."""
    rows, _, termination = map(np.asarray, shared_policies(options))
    return termination[rows[numbers], states].astype(float)


def draw_ends(
    axes: Axes, chart: Chart, options: OptionSet, numbers: np.ndarray, starts: np.ndarray
) -> None:
    """A curved arrow from a start of each of some options to its likeliest end from there."""
    ends = likeliest_ends(chart.world, options, numbers, starts)
    draw_jumps(axes, chart.cells[starts], chart.cells[ends])


def likeliest_ends(
    world: Domain, options: OptionSet, numbers: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Where each option most often ends in a few seeded rollouts, ignoring episodes' ends.

    Stochastic and nested options are followed exactly instead.
    """
    if not form_of(options).plain:
        menu, ends = np.asarray(options.menu), np.indices(options.menu.shape)[0]
        for some in walks(world.dynamics, options):
            chances = some.ends()
            ends[some.entries] = np.where(
                chances.sum(axis=1), chances.argmax(axis=1), some.entries[0]
            )
        return ends[starts, (menu[starts] == numbers[:, None]).argmax(axis=1)]
    mdp, rng = world.dynamics, np.random.default_rng(0)
    successors, available = np.asarray(mdp.successors), np.asarray(mdp.available)
    bounds = np.cumsum(np.asarray(mdp.probabilities), axis=-1)[..., :-1]
    option, state = np.repeat(numbers, _TRIES), np.repeat(starts, _TRIES)
    going = np.arange(len(state))
    for _ in range(_MAX_STEPS):
        action = action_of(world, options, option[going], state[going])
        possible = available[state[going], action]
        if not len(going := going[possible]):
            break
        pair = state[going], action[possible]
        outcome = (rng.random((len(going), 1)) >= bounds[pair]).sum(axis=1)
        state[going] = successors[(*pair, outcome)]
        ending = chance_of_ending(options, option[going], state[going])
        going = going[rng.random(len(going)) >= ending]
    return np.array([np.bincount(ends).argmax() for ends in state.reshape(-1, _TRIES)], int)
