"""The parameters α and ε, each of which is a number or a schedule, and how ε is spent."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxopts.core.checks import check_number
from jaxopts.core.types import Rate, Scalar
from jaxopts.engine.rows import epsilon_greedy, of_one_kind


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rates:
    """What the temporal-difference learners have in common.

    Attributes:
        alpha: the learning rate, from 0 to 1, or an optax schedule of the primitive step count.
        epsilon: the probability of a uniformly random choice; likewise.
    """

    alpha: Rate = 0.1
    epsilon: Rate = 0.01

    def __post_init__(self) -> None:
        for name, rate in (("alpha", self.alpha), ("epsilon", self.epsilon)):
            if callable(rate):
                # As a pytree without leaves, a schedule can pass through jit.
                object.__setattr__(self, name, jax.tree_util.Partial(rate))
            else:
                check_number(name, rate, 0, 1)
                if isinstance(rate, int):
                    object.__setattr__(self, name, float(rate))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SlotRates(Rates):
    """What the learners that choose ε-greedily among actions and options have in common.

    Attributes:
        option_chance: the probability that a random choice is an option, where both kinds are on
            offer. With None every slot is as likely as any other.
    """

    option_chance: Scalar | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.option_chance is not None:
            check_number("option_chance", self.option_chance, 0, 1)

    def _epsilon_greedy(
        self, row: jax.Array, actions: int | None, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """An ε-greedy slot of a row, whose first `actions` slots are primitive."""
        epsilon = rate_at(self.epsilon, step, draws.dtype)
        if self.option_chance is not None:
            if actions is None:
                raise ValueError(
                    "with option_chance, use the agent that with_setting(setting) returns"
                )
            if jnp.ndim(self.option_chance):
                raise ValueError("option_chance must be one number; use jax.vmap for several")
            # Given that it is below ε, the first draw is uniform there, so it can decide this too.
            an_option = draws[0] < epsilon * jnp.asarray(self.option_chance, draws.dtype)
            row = jnp.where(draws[0] < epsilon, of_one_kind(row, actions, an_option), row)
        return epsilon_greedy(row, epsilon, draws)


def rate_at(rate: Rate, step: jax.Array, dtype: DTypeLike) -> jax.Array:
    """A rate's value at a step."""
    value = jnp.asarray(rate(step) if callable(rate) else rate, dtype)
    if value.ndim:
        raise ValueError("alpha and epsilon must each be one number; use jax.vmap for several")
    return value
