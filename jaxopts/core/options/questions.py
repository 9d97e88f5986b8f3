"""What others may ask of an option set, whatever its layout."""

from typing import NamedTuple

import jax
import numpy as np

from jaxopts.core.mdp import MDP
from jaxopts.core.options.building import no_options
from jaxopts.core.options.checks import check_entries
from jaxopts.core.options.option_set import OptionSet, check_single
from jaxopts.core.options.tables import EMPTY
from jaxopts.core.state_names import check_states, same_states


class Form(NamedTuple):
    """What is known of a set before its values are.

    Attributes:
        stochastic: whether its policies are chances.
        depth: the most options that can run at once, which is 1 unless some call others.
        policies: T, the policies that its options and their callees share.
        room: how many of its last options are places for `put`.
    """

    stochastic: bool
    depth: int
    policies: int
    room: int

    @property
    def nested(self) -> bool:
        """Whether some options call others."""
        return self.depth > 1

    @property
    def plain(self) -> bool:
        """Whether all options are deterministic and flat."""
        return not (self.stochastic or self.nested)


def form_of(options: OptionSet) -> Form:
    """The form of one set, or of each in a batch."""
    tables = options._tables
    return Form(tables.stochastic, tables.depth, tables.termination.shape[-2], options._room)


def fit_options(mdp: MDP, options: OptionSet | None) -> OptionSet:
    """Returns the options to use in `mdp`, having checked that the two belong together."""
    if not isinstance(mdp, MDP):
        raise ValueError(f"expected an MDP, such as world.task(goal), not {type(mdp).__name__}")
    options = no_options(mdp) if options is None else options
    check_single(options)
    if mdp.successors.ndim != 3 or mdp.rewards.ndim != 3:
        raise ValueError("expected one MDP; use jax.vmap for a batch of them")
    for name, ours, theirs in (
        ("states", options.num_states, mdp.num_states),
        ("actions", options._actions or mdp.num_actions, mdp.num_actions),
    ):
        if ours != theirs:
            raise ValueError(f"the options are for {ours} {name}, but the MDP has {theirs}")
    check_states("the options are for", options._names, mdp._names)
    check_entries(options._tables, options._rows, mdp.num_actions)
    return options


def is_for(options: OptionSet, mdp: MDP) -> jax.Array | np.bool_:
    """Whether a set may be for a world's states, which `fit_options` can't tell if it is traced."""
    return same_states(options._names, mdp._names)


def count_options(options: OptionSet) -> int:
    """The options of a concrete set that can start somewhere."""
    return len(np.setdiff1d(options.menu, [EMPTY]))


def shared_policies(options: OptionSet) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each option's policy [O] among T, and their entries and β [T, S], as they were given."""
    return options._rows, options._policy, options._termination


def behaviour_in(
    options: OptionSet, option: jax.Array, state: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """For a set that is only a room: an option's action [] or chances [A] in a state, and its β."""
    return options._policy[option, state], options._termination[option, state]


def defining_arrays(options: OptionSet) -> list[jax.Array]:
    """The menu, `shared_policies`, any arrays of calls, and the primitives; for checksums."""
    return [options.menu, options._rows, *jax.tree.leaves(options._tables), options.primitives]
