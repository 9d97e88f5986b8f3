"""A model of the primitive actions that learns from every step, those inside options too."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxopts.engine.agent import Experience, Setting
from jaxopts.engine.models.tally import MAX_SAMPLES, Tally, empty_tally, record
from jaxopts.core.pytrees import unchecked_replace


def empty_step_tally(setting: Setting) -> Tally:
    """No samples of any action that the MDP allows, whether or not it is on offer."""
    q = jnp.where(setting.available, 0, -jnp.inf).astype(setting.q.dtype)
    none = unchecked_replace(setting.options, menu=setting.options.menu[:, :0])
    return empty_tally(dataclasses.replace(setting, q=q, options=none))


def with_step(tally: Tally, experience: Experience, discount: jax.Array) -> Tally:
    """The tally after the latest step, whose outcome gets the weight `discount`."""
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
