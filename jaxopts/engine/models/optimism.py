"""The memory that R-max and E³ share: a model, its last plan, and the next choice in each state."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.engine.agent import Experience, Setting, renewed
from jaxopts.engine.models.tally import Tally, empty_tally, on_probation, record, rediscounted
from jaxopts.compiler.primitive import compiled
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import is_traced, selected

MAX_ENTRIES = 2**28


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelMemory:
    """What R-max and E³ have learnt.

    Attributes:
        model: the samples, which `model.mdp()` and `model.option_model()` turn into a model.
        q: [S, M] the values of the last plan.
    """

    model: Tally
    q: jax.Array
    _policy: jax.Array  # [S] the first least-tried slot of an unknown state, or else the plan's
    _max_value: jax.Array  # this and c are what the last plan assumed
    _c: jax.Array
    _stale: jax.Array
    _changed: jax.Array  # whether any samples are from another task


def check_problem(name: str, mdp: MDP, options: OptionSet) -> None:
    """Refuses a problem for which an agent can't be optimistic, or can't hold a model."""
    if not is_traced(mdp.discount) and np.asarray(mdp.discount) == 1:
        raise ValueError(f"{name} needs a discount below 1, or values have no bound")
    entries = mdp.num_states**2 * (mdp.num_actions + options.width)
    if options.width and entries > MAX_ENTRIES:
        raise ValueError(
            f"with options, {name} keeps an S × M × S model, whose {entries:,} entries are past "
            f"the limit of {MAX_ENTRIES:,}"
        )


def first_memory(setting: Setting, max_reward: ArrayLike, c: ArrayLike) -> ModelMemory:
    """No samples, and every available slot worth V_max = R_max / (1 − γ)."""
    q, model = setting.q, empty_tally(setting)
    reward = jnp.asarray(max_reward, q.dtype)
    # Where all rewards are negative, the best that can happen is an episode of one step.
    max_value = jnp.maximum(reward, _quotient(reward, jnp.maximum(1 - setting.discount, 1e-7)))
    return ModelMemory(
        model=model,
        q=q + max_value,
        _policy=model._counts.argmin(axis=1).astype(jnp.int32),
        _max_value=max_value,
        _c=jnp.asarray(c, jnp.int32),
        _stale=jnp.bool_(False),
        _changed=jnp.bool_(False),
    )


def resumed(memory: ModelMemory, first: ModelMemory, setting: Setting) -> ModelMemory:
    """The samples of `memory`, in the problem of a `first` memory. A new one needs a plan."""
    old, new = ((m.model._discount, m._max_value, m._c) for m in (memory, first))
    same = (old[0] == new[0]) & (old[1] == new[1]) & (old[2] == new[2])
    same &= setting.fresh is None or ~setting.fresh.any()
    model = rediscounted(renewed(memory.model, first.model, setting), first.model)
    moved = dataclasses.replace(first, model=model, _stale=jnp.bool_(True))
    return dataclasses.replace(selected(same, memory, moved), _changed=memory._changed)


def watchful(memory: ModelMemory, setting: Setting) -> ModelMemory:
    """The memory of an agent that goes on sampling, in a task that may have changed."""
    model = on_probation(memory.model, setting.changed)
    return dataclasses.replace(memory, model=model, _changed=memory._changed | setting.changed)


def has_doubled(count: jax.Array, c: jax.Array) -> jax.Array:
    """Whether a count is one of 2c, 4c, 8c, …"""
    multiple, rest = jnp.divmod(count, c)
    return (rest == 0) & (multiple > 1) & (multiple & (multiple - 1) == 0)


def counted(
    memory: ModelMemory, experience: Experience, most: ArrayLike
) -> tuple[ModelMemory, jax.Array]:
    """The memory after `record`, which needs a plan if a state has become known; and its count."""
    model, count = record(memory.model, experience, most)
    counts, c = model._counts[experience.state], memory._c
    fewest, slot = counts.min(), counts.argmin().astype(jnp.int32)
    choice = jnp.where(fewest < c, slot, memory._policy[experience.state])
    policy = memory._policy.at[experience.state].set(choice)
    stale = memory._stale | (count == c) & (fewest >= c)
    return dataclasses.replace(memory, model=model, _policy=policy, _stale=stale), count


def planned(memory: ModelMemory, q: jax.Array, guide: jax.Array) -> ModelMemory:
    """The memory with the values `q`, which takes the best slots of `guide` in known states."""
    counts, c = memory.model._counts, memory._c
    policy = jnp.where(counts.min(axis=1) < c, counts.argmin(axis=1), guide.argmax(axis=1))
    return dataclasses.replace(
        memory, q=q, _policy=policy.astype(jnp.int32), _stale=jnp.bool_(False)
    )


def _quotient(a: jax.Array, b: jax.Array) -> jax.Array:
    """a / b. XLA's own is only nearly right on a GPU, and the last bit decides R-max's ties."""
    exact = functools.partial(compiled, jnp.divide, "auto")
    return jax.lax.platform_dependent(a, b, cuda=exact, default=jnp.divide)
