"""The samples of a model-based agent, and the maximum-likelihood model that they give."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import is_traced
from jaxopts.engine.experience import Experience, Setting
from jaxopts.planning.dynamics import spread
from jaxopts.planning.option_model import OptionModel

MAX_SAMPLES = 2**20
"""A pair keeps no more samples than this, past which a float32 sum would drift."""

MAX_ENTRIES = 2**28
UNAVAILABLE = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Tally:
    """Sums over the finished choices of each pair of a state and a slot."""

    _counts: jax.Array  # [S, M], and more than any threshold in an unavailable slot
    _sums: jax.Array  # [S, M, 2] the discounted rewards and the durations
    _weights: jax.Array  # [S, M, K] γ^τ for each end state
    # [S, M, K] the end states in the order first seen, then −1. An option may end anywhere, so
    # with options this is None, and K = S.
    _successors: jax.Array | None
    _discount: jax.Array

    @property
    def counts(self) -> jax.Array:
        """[S, M] the samples of each pair."""
        return jnp.where(self._counts == UNAVAILABLE, 0, self._counts)

    def option_model(self) -> OptionModel:
        """The estimated model of every choice. One that was never tried is unavailable."""
        reward, duration, weights = means(self)
        if self._successors is not None:
            weights = spread(jnp.maximum(self._successors, 0), weights)
        return OptionModel(
            reward=reward, transition=weights, duration=duration, available=self.counts > 0
        )

    def mdp(self, start: ArrayLike | None = None) -> MDP:
        """The estimated MDP of a run without options, in which an untried action is unavailable.

        A reward belongs to its state and action. The last outcome is the one that terminates.
        """
        if self._successors is None:
            raise ValueError("a run with options has no MDP of its own; use option_model()")
        if not is_traced(self._discount) and np.asarray(self._discount) == 0:
            raise ValueError("at a discount of 0 an agent keeps no transitions")
        reward, _, weights = means(self)
        # The weights are multiples of γ, so rounding recovers the counts.
        counts = self.counts[..., None].astype(weights.dtype)
        onward = jnp.minimum(jnp.round(weights * counts / self._discount), counts)
        outcomes = jnp.append(onward, jnp.maximum(counts - onward.sum(-1, keepdims=True), 0), -1)
        last = jnp.arange(outcomes.shape[-1]) == outcomes.shape[-1] - 1
        return MDP(
            successors=jnp.pad(jnp.maximum(self._successors, 0), ((0, 0), (0, 0), (0, 1))),
            probabilities=outcomes / jnp.maximum(outcomes.sum(-1, keepdims=True), 1),
            rewards=jnp.broadcast_to(reward[..., None], outcomes.shape),
            terminates=jnp.broadcast_to(last, outcomes.shape),
            available=self.counts > 0,
            start=start,
            discount=self._discount,
        )


def empty_tally(setting: Setting) -> Tally:
    """No samples of any slot."""
    return empty_tally_of(setting.q, setting, dense=setting.options.width > 0)


def empty_step_tally(setting: Setting) -> Tally:
    """No samples of any action that the MDP allows, whether or not it is on offer."""
    q = jnp.where(setting.available, 0, -jnp.inf).astype(setting.q.dtype)
    return empty_tally_of(q, setting, dense=False)


def empty_tally_of(q: jax.Array, setting: Setting, dense: bool) -> Tally:
    """No samples of the slots of a table, which can end anywhere if they are `dense`."""
    shape = (*q.shape, len(q) if dense else setting.outcomes)
    return Tally(
        _counts=jnp.where(q == -jnp.inf, jnp.int32(UNAVAILABLE), 0),
        _sums=jnp.zeros((*q.shape, 2), q.dtype),
        _weights=jnp.zeros(shape, q.dtype),
        _successors=None if dense else jnp.full(shape, -1, jnp.int32),
        _discount=setting.discount,
    )


def rediscounted(tally: Tally, empty: Tally) -> Tally:
    """The samples that still hold at the discount of an `empty` tally.

    Those of single steps do. The sums of longer choices can't be converted, and so are forgotten.
    """
    old, new = tally._discount, empty._discount
    single = tally._sums[..., 1] == tally.counts.astype(tally._sums.dtype)
    kept = (single & (old > 0)) | (old == new)
    weights = tally._weights * jnp.where(old > 0, new / old, 1)
    return dataclasses.replace(
        tally,
        _counts=jnp.where(kept, tally._counts, empty._counts),
        _sums=jnp.where(kept[..., None], tally._sums, 0),
        _weights=jnp.where(kept[..., None], weights, 0),
        _discount=new,
    )


def record(tally: Tally, experience: Experience, most: ArrayLike) -> tuple[Tally, jax.Array]:
    """Adds a finished choice unless its pair has `most` samples. Also gives its new count, or 0.

    If a pair's places are all taken by other end states, the world must have changed. Then its
    earlier samples no longer hold, and it starts again with this one.
    """
    pair, real = (experience.state, experience.slot), tally._sums.dtype
    # Read again after the write, the old count would make a GPU copy the table.
    count = jax.lax.optimization_barrier(tally._counts[pair])
    kept, arrival = experience.finished & (count < most), experience.next_state
    sums = jnp.stack([experience.reward, experience.duration.astype(real)])
    if tally._successors is None:
        after = dataclasses.replace(
            tally,
            _counts=tally._counts.at[pair].add(kept.astype(jnp.int32)),
            _sums=tally._sums.at[pair].add(jnp.where(kept, sums, 0)),
            _weights=tally._weights.at[*pair, arrival].add(jnp.where(kept, experience.discount, 0)),
        )
        return after, jnp.where(kept, count + 1, 0)
    seen = tally._successors[pair]
    fits = (seen == arrival) | (seen < 0)
    outdated = experience.finished & ~experience.terminated & ~fits.any()
    outdated &= kept | (count == MAX_SAMPLES)
    kept |= outdated
    here = (jnp.arange(len(seen)) == fits.argmax()) & kept & ~experience.terminated
    count = jnp.where(outdated, 0, count) + kept.astype(jnp.int32)

    def added(table: jax.Array, terms: jax.Array) -> jax.Array:
        return table.at[pair].set(jnp.where(outdated, 0, table[pair]) + terms)

    seen = jnp.where(here, arrival, jnp.where(outdated, -1, seen))
    after = dataclasses.replace(
        tally,
        _counts=tally._counts.at[pair].set(count),
        _sums=added(tally._sums, jnp.where(kept, sums, 0)),
        _weights=added(tally._weights, jnp.where(here, experience.discount, 0)),
        _successors=tally._successors.at[pair].set(seen),
    )
    return after, jnp.where(kept, count, 0)


def with_step(tally: Tally, experience: Experience, discount: jax.Array) -> Tally:
    """The tally after the latest step, also inside an option, with the weight `discount`."""
    state, action, reward, _ = experience.last
    alone = dataclasses.replace(
        experience,
        state=state,
        slot=action,
        duration=jnp.int32(1),
        reward=reward,
        discount=discount,
        finished=experience.duration > 0,
    )
    return record(tally, alone, MAX_SAMPLES)[0]


def on_probation(tally: Tally, changed: ArrayLike) -> Tally:
    """Once the world has `changed`, a pair starts again at any end state that is new to it."""
    if (seen := tally._successors) is None:
        return tally
    return dataclasses.replace(
        tally, _successors=jnp.where(changed & (seen < 0), seen[..., :1], seen)
    )


def means(tally: Tally) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mean reward and duration [S, M], and the mean weights [S, M, K]."""
    counts = jnp.maximum(tally.counts, 1).astype(tally._sums.dtype)[..., None]
    sums = tally._sums / counts
    return sums[..., 0], sums[..., 1], tally._weights / counts
