"""εz-greedy in DeepSea (Dabney, Ostrovski and Barreto 2021)."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.agents.ez_greedy_q import EzGreedyQ
from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import unstack
from jaxopts.domains.labelled import from_function
from jaxopts.engine.experience import Experience
from jaxopts.engine.learn import learn
from jaxopts.engine.recorder import Records
from jaxopts.studies.skills.results import (
    Quantity,
    Waits,
    longer_by,
    section,
    shares_finished,
    waited,
)
from jaxopts.studies.study import Claim, Findings, verdict_of

SMALL, LARGE = 10, 20
EXTENDED, PLAIN = "εz-greedy", "ε-greedy"

_REFERENCES = {(EXTENDED, SMALL): (286, 7), (EXTENDED, LARGE): (1240, 26)}
_SOURCE = "Dabney et al. 2021"


def deep_sea(size: int) -> MDP:
    """`size` steps down, each to the left or, at a small cost, to the right. All rights pay 1."""

    def outcomes(state: tuple[int, int], right: bool) -> Iterator[tuple]:
        depth, column = state[0] + 1, state[1] + 1 if right else max(state[1] - 1, 0)
        reward = (column == size) - 0.01 / size * right
        yield 1.0, "bottom" if depth == size else (depth, column), reward, depth == size

    return from_function(outcomes, starts=[(0, 0)], actions=[False, True], discount=0.99).task()


def measure(quick: bool, seed: int) -> dict[tuple[str, int], Waits]:
    """The episodes until each agent is first paid, at each size."""
    sizes, runs = (SMALL, LARGE), 64 if quick else 2000
    seas = unstack(MDP.stack([deep_sea(size) for size in sizes]))  # padded, to compile once
    keys, measured = jax.random.split(jax.random.key(seed), (2, 2, runs)), {}
    for size, sea, (first, second) in zip(sizes, seas, keys, strict=True):
        extended = EzGreedyQ(alpha=1, epsilon=1 / (size + 1))
        plain = EzGreedyQ(alpha=1, epsilon=extended.epsilon, longest=1)
        limit = 40 * size**2
        # ε-greedy is all but sure to use up its episodes, so a few of its runs tell as much.
        for label, name, agent, own, budgets in (
            (EXTENDED, "ez-greedy-q", extended, first, [limit // 8, limit]),
            (PLAIN, "macro-q", plain, second[:64], [limit]),
        ):
            times = waited(partial(_first_payouts, mdp=sea, agent=agent), own, budgets)
            reference = _REFERENCES.get((label, size))
            case = Quantity(f"deep-sea-{size}", name, "none", "episodes_to_payout", reference)
            measured[label, size] = Waits(case, times, limit)
    return measured


def findings(measured: Mapping[tuple[str, int], Waits]) -> Findings:
    """Whether repeats find the payout sooner, and how their wait grows with the sea."""
    cases = {f"{label}, N = {size}": waits for (label, size), waits in measured.items()}
    results = {label: waits.result for label, waits in cases.items()}
    pairs = {n: (measured[PLAIN, n], measured[EXTENDED, n]) for n in (SMALL, LARGE)}
    small, large = measured[EXTENDED, SMALL], measured[EXTENDED, LARGE]
    power = math.log(large.capped.mean() / small.capped.mean(), LARGE / SMALL)
    claims = [
        Claim(
            _SOURCE,
            "In DeepSea, εz-greedy is first paid sooner than ε-greedy",
            verdict_of(*(longer_by(*pair) for pair in pairs.values())),
            "; ".join(
                f"N = {n}: {b.result.text} episodes against {a.result.text}"
                for n, (a, b) in pairs.items()
            ),
        ),
        Claim(
            _SOURCE,
            f"Its wait grows more slowly than N³, from N = {SMALL} to {LARGE}",
            verdict_of(longer_by(small, large, (LARGE / SMALL) ** 3)),
            f"it grows like N^{power:.2f}",
        ),
    ]
    figure = partial(shares_finished, cases, "Finding the payout in DeepSea", "Episodes")
    title = "Episodes until the first payout in DeepSea"
    return section(_SOURCE, title, results, claims, {"deep-sea": figure})


_Kept = tuple[jax.Array, jax.Array]
"""The episodes so far, and whether one has paid."""


class _FirstPayout(NamedTuple):
    """Records the number of the first episode with a positive reward, from 1; or NaN."""

    def init(self, *_: object) -> _Kept:
        return jnp.int32(0), jnp.bool_(False)

    def update(self, kept: _Kept, experience: Experience) -> _Kept:
        episodes, paid = kept
        episodes += (experience.episode_ended & ~paid).astype(jnp.int32)
        return episodes, paid | (experience.last.reward > 0)

    def result(self, kept: _Kept, state: object) -> Records:
        return {"payout": jnp.where(kept[1], kept[0], jnp.nan)}


@jax.jit
def _first_payouts(keys: jax.Array, budgets: np.ndarray, mdp: MDP, agent: EzGreedyQ) -> jax.Array:
    """Each run's, within its budget of episodes."""
    run = partial(learn, mdp=mdp, agent=agent, steps=2**30, points=1)
    runs = jax.vmap(lambda key, n: run(key, episodes=n, record=[_FirstPayout()]))(keys, budgets)
    return runs.records["payout"]
