"""The samples of a model-based agent, and the maximum-likelihood model that they give."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.lockstep import unless_idle
from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY
from jaxopts.core.pytrees import is_traced, take
from jaxopts.core.types import Flag
from jaxopts.engine.experience import Experience, Setting
from jaxopts.planning.dynamics import spread
from jaxopts.planning.option_model import OptionModel

MAX_SAMPLES = 2**20
"""A pair keeps no more samples than this, past which a float32 sum would drift."""

MAX_PLACES = 2**28
UNAVAILABLE = 2**31 - 1

_FEWEST_PLACES, _SPARE_PLACES = 32, 2**18

Pair = tuple[jax.Array, jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Tally:
    """Sums over the finished choices of each pair of a state and a slot.

    A pair has a place for each state in which it has ended: K for an action, and for an option as
    many as 2¹⁸ shared among all pairs give it, but at least 32. Any further end states of an option
    share its last place, which stands for one of them, drawn by weight, so no estimate is biased.
    """

    _counts: jax.Array  # [S, M], and more than any threshold in an unavailable slot
    _rewards: jax.Array  # [S, M] discounted
    _durations: jax.Array  # [S, M]
    # The places come in B blocks of n, so that those which are never taken cost no time.
    _weights: jax.Array  # [B, S, M, n] γ^τ for each end state
    _ends: jax.Array  # [B, S, M, n] the end states in the order first seen, and then EMPTY
    _discount: jax.Array
    _rewired: jax.Array  # whether a place has changed its end state since the last plan
    _actions: int = dataclasses.field(metadata={"static": True})  # the slots that are actions
    _outcomes: int = dataclasses.field(metadata={"static": True})  # K

    @property
    def counts(self) -> jax.Array:
        """[S, M] the samples of each pair."""
        return jnp.where(self._counts == UNAVAILABLE, 0, self._counts)

    def option_model(self) -> OptionModel:
        """The estimated model of every choice. One that was never tried is unavailable."""
        reward, duration, weights = means(self)
        transition = spread(_unblocked(self._ends).clip(0), weights)
        return OptionModel(
            reward=reward, transition=transition, duration=duration, available=self.counts > 0
        )

    def mdp(self, start: ArrayLike | None = None) -> MDP:
        """The estimated MDP of a run without options, in which an untried action is unavailable.

        A reward belongs to its state and action. The last outcome is the one that terminates.
        """
        if self._counts.shape[-1] > self._actions:
            raise ValueError("a run with options has no MDP of its own; use option_model()")
        if not is_traced(self._discount) and np.asarray(self._discount) == 0:
            raise ValueError("at a discount of 0 an agent keeps no transitions")
        reward, _, weights = means(self)
        ends, weights = (x[..., : self._outcomes] for x in (_unblocked(self._ends), weights))
        # The weights are multiples of γ, so rounding recovers the counts.
        counts = self.counts[..., None].astype(weights.dtype)
        onward = jnp.minimum(jnp.round(weights * counts / self._discount), counts)
        outcomes = jnp.append(onward, jnp.maximum(counts - onward.sum(-1, keepdims=True), 0), -1)
        last = jnp.arange(outcomes.shape[-1]) == outcomes.shape[-1] - 1
        return MDP(
            successors=jnp.pad(ends.clip(0), ((0, 0), (0, 0), (0, 1))),
            probabilities=outcomes / jnp.maximum(outcomes.sum(-1, keepdims=True), 1),
            rewards=jnp.broadcast_to(reward[..., None], outcomes.shape),
            terminates=jnp.broadcast_to(last, outcomes.shape),
            available=self.counts > 0,
            start=start,
            discount=self._discount,
        )


def empty_tally(offered: jax.Array, setting: Setting) -> Tally:
    """No samples of the slots [S, M] that are `offered`, which may be the actions alone."""
    (states, slots), outcomes, real = offered.shape, setting.outcomes, setting.q.dtype
    # An action's sum has the same order with any set of options, and with none.
    actions, places, block = setting.available.shape[1], outcomes, outcomes if outcomes <= 8 else 4
    if slots > actions:
        places = max(places, min(states, max(_FEWEST_PLACES, _SPARE_PLACES // offered.size)))
        block = max(block, 4)
    if offered.size * places > MAX_PLACES:
        raise ValueError(
            f"a model of {offered.size:,} pairs with {places:,} end states each is past the limit "
            f"of {MAX_PLACES:,} in all"
        )
    shape = -(-places // block), states, slots, block
    return Tally(
        _counts=jnp.where(offered, 0, jnp.int32(UNAVAILABLE)),
        _rewards=jnp.zeros(offered.shape, real),
        _durations=jnp.zeros(offered.shape, real),
        _weights=jnp.zeros(shape, real),
        _ends=jnp.full(shape, EMPTY, jnp.int32),
        _discount=setting.discount,
        _rewired=jnp.bool_(False),
        _actions=actions,
        _outcomes=outcomes,
    )


def record(tally: Tally, experience: Experience, wanted: Flag = True) -> tuple[Tally, jax.Array]:
    """Adds a choice that has finished, if it is `wanted`. Also gives its pair's new count, or 0.

    If an action's places are all taken by other end states, the world must have changed. Then its
    earlier samples no longer hold, and it starts again with this one.
    """
    pair, arrival = (experience.state, experience.slot), experience.next_state
    is_sample, size = experience.finished & wanted, tally._ends.shape[-1]
    goes_on, is_action = is_sample & ~experience.terminated, experience.slot < tally._actions
    place, places = _place_of(tally, pair, arrival, goes_on), len(tally._ends) * size
    is_full = goes_on & (place >= jnp.where(is_action, tally._outcomes, places))
    outdated = is_full & is_action
    tally = unless_idle(lambda tally: _emptied(tally, pair, outdated), outdated, tally)
    # Read again after the write, the old count would make a GPU copy the table.
    count = jax.lax.optimization_barrier(tally._counts[pair])
    kept, weight = is_sample & (count < MAX_SAMPLES), experience.discount
    place = jnp.where(outdated, 0, place.clip(0, places - 1))
    at = place // size, *pair, place % size
    total, end = tally._weights[at] + jnp.where(kept, weight, 0), tally._ends[at]
    is_drawn = ~is_full | outdated | (_spare(experience.draws).astype(total.dtype) * total < weight)
    moves_in = kept & goes_on & is_drawn
    duration = experience.duration.astype(total.dtype)
    after = dataclasses.replace(
        tally,
        _counts=tally._counts.at[pair].set(count + kept.astype(jnp.int32)),
        _rewards=tally._rewards.at[pair].add(jnp.where(kept, experience.reward, 0)),
        _durations=tally._durations.at[pair].add(jnp.where(kept, duration, 0)),
        _weights=tally._weights.at[at].set(total),
        _ends=tally._ends.at[at].set(jnp.where(moves_in, arrival, end)),
        _rewired=tally._rewired | (is_full & moves_in),
    )
    return after, jnp.where(kept, count + 1, 0)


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
    return record(tally, alone)[0]


def summed_value(tally: Tally, pair: Pair, values: jax.Array) -> jax.Array:
    """The sum of γ^k V(s′) over the samples of a pair."""

    def in_block(block: jax.Array) -> jax.Array:
        ends = jnp.minimum(tally._ends[block, *pair].astype(jnp.uint32), len(values) - 1)
        return (tally._weights[block, *pair] * take(values, ends)).sum()

    zero = jnp.zeros_like(pair[0])
    if len(tally._ends) == 1:
        return in_block(zero)
    return jax.lax.while_loop(
        lambda carry: is_in_use(tally, carry[0], pair),
        lambda carry: (carry[0] + 1, carry[1] + in_block(carry[0])),
        (zero + 1, in_block(zero)),
    )[1]


def is_in_use(tally: Tally, block: jax.Array, pairs: tuple[jax.Array, ...]) -> jax.Array:
    """Whether a pair, or any pair of a state, has come as far as a block of its places."""
    return (block < len(tally._ends)) & (tally._ends[block, *pairs, ..., 0] != EMPTY).any()


def means(tally: Tally) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mean reward and duration [S, M], and the mean weight of each place [S, M, B · n]."""
    counts = jnp.maximum(tally.counts, 1).astype(tally._rewards.dtype)
    weights = _unblocked(tally._weights) / counts[..., None]
    return tally._rewards / counts, tally._durations / counts, weights


def carried_over(tally: Tally, empty: Tally, fresh: jax.Array | None) -> Tally:
    """The samples that still hold in the problem of an `empty` tally, whose `fresh` slots are new.

    At another discount only those of single steps do, since longer ones can't be converted.
    """
    old, new = tally._discount, empty._discount
    single = tally._durations == tally.counts.astype(old.dtype)
    kept = ((single & (old > 0)) | (old == new)) & (True if fresh is None else ~fresh[None])
    weights = tally._weights * jnp.where(old > 0, new / old, 1)
    return dataclasses.replace(
        empty,
        _counts=jnp.where(kept, tally._counts, empty._counts),
        _rewards=jnp.where(kept, tally._rewards, 0),
        _durations=jnp.where(kept, tally._durations, 0),
        _weights=jnp.where(kept[None, ..., None], weights, 0),
        _ends=jnp.where(kept[None, ..., None], tally._ends, EMPTY),
    )


def on_probation(tally: Tally, changed: Flag) -> Tally:
    """Once the world has `changed`, an action starts again at any end state that is new to it."""
    block, _, slot, place = jnp.indices(tally._ends.shape, sparse=True)
    closes = (slot < tally._actions) & (block * tally._ends.shape[-1] + place < tally._outcomes)
    closes &= changed & (tally._ends == EMPTY)
    return dataclasses.replace(
        tally, _ends=jnp.where(closes, tally._ends[:1, ..., :1], tally._ends)
    )


def _place_of(tally: Tally, pair: Pair, arrival: jax.Array, wanted: jax.Array) -> jax.Array:
    """A pair's place for an end state, or its first free one, or else the number of its places."""
    blocks, size = len(tally._ends), tally._ends.shape[-1]

    def onward(place: jax.Array | int) -> jax.Array:
        ends = tally._ends[place // size, *pair]
        fits = (ends == arrival) | (ends == EMPTY)
        return place + jnp.where(fits.any(), fits.argmax().astype(jnp.int32), size)

    def is_passed(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        return wanted & (carry[1] == carry[0] + size) & (carry[1] < blocks * size)

    if blocks == 1:
        return onward(0)
    first = jnp.int32(0), onward(0)
    return jax.lax.while_loop(is_passed, lambda carry: (carry[1], onward(carry[1])), first)[1]


def _spare(draws: jax.Array) -> jax.Array:
    """A uniform number from the last digits of an agent's draws, which no choice depends on."""
    turned = 2**12 * draws[0] - jnp.floor(2**12 * draws[0]) + draws[1]
    return turned - jnp.floor(turned)


def _emptied(tally: Tally, pair: Pair, wanted: jax.Array) -> Tally:
    """The tally without the samples of an action, if that is `wanted`."""
    state, slot = jnp.where(wanted, pair[0], len(tally._counts)), pair[1]
    blocks = slice(-(-tally._outcomes // tally._ends.shape[-1]))
    return dataclasses.replace(
        tally,
        _counts=tally._counts.at[state, slot].set(0, mode="drop"),
        _rewards=tally._rewards.at[state, slot].set(0, mode="drop"),
        _durations=tally._durations.at[state, slot].set(0, mode="drop"),
        _weights=tally._weights.at[blocks, state, slot].set(0, mode="drop"),
        _ends=tally._ends.at[blocks, state, slot].set(EMPTY, mode="drop"),
    )


def _unblocked(table: jax.Array) -> jax.Array:
    """[S, M, B · n] from a table of places."""
    return jnp.moveaxis(table, 0, 2).reshape(*table.shape[1:3], -1)
