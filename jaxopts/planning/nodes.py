"""The nodes of nested options: each is a stack of running options, and a state to pick in.

A callee's value depends on all its callers, so it takes a number for each node. The host lists the
nodes from the set alone, and JAX links them up for a task, which may therefore be traced.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.options.policies import policies_of
from jaxopts.core.options.questions import form_of
from jaxopts.core.pytrees import at_once, is_traced

MAX_PICKS = 2**24


class Nodes(NamedTuple):
    """N nodes in order, of which the first S have the empty stack, and the picks that they make.

    Attributes:
        keys: [N] each node's stack · S + its state.
        policies: [stacks] the policy on top of each stack.
        parents: [stacks] the stack below that.
        entries: [S, W] the node at which each option on the menu starts.
        acts: [2, ·] each pick of an action, as its node and its place among that node's picks.
        calls: [3, ·] likewise each pick of a callee, and the node at which that starts.
    """

    keys: jax.Array
    policies: jax.Array
    parents: jax.Array
    entries: jax.Array
    acts: jax.Array
    calls: jax.Array


def nodes_of(options: OptionSet, actions: int) -> Nodes | None:
    """A stack has a node where it can start or go on. None if the set is traced, or too large."""
    if is_traced(options):
        return None
    states, menu = options.num_states, np.asarray(options.menu)
    policies = jax.device_get(at_once(_policies_of, np.ones((states, actions), bool), options))
    running, count = sparse.csr_array(policies.beta < 1), len(policies.beta)
    choices = 1 if policies.chances is None else policies.chances.shape[-1]
    keys, tops, parents = [np.arange(states)], [np.zeros(1, int)], [np.zeros(1, int)]
    acts, calls, begins, stacks, listed = [], [], [], 1, 0
    where = np.nonzero(menu != EMPTY)[0]
    callers, callees = np.zeros_like(where), policies.of_option[menu[menu != EMPTY]]
    for _ in range(form_of(options).depth):
        pairs, which = np.unique(callers * count + callees, return_inverse=True)
        parents.append(pairs // count)
        tops.append(pairs % count)
        listed += (np.diff(running.indptr)[tops[-1]].sum() + len(where)) * choices
        if listed > MAX_PICKS or (stacks + len(pairs)) * states >= 2**31:
            return None
        first, (stack, state) = sum(map(len, keys)), running[tops[-1]].nonzero()
        starts = (stacks + which) * states + where
        keys.append(np.union1d(starts, (stacks + stack) * states + state))
        begins.append(first + np.searchsorted(keys[-1], starts))

        stack, state = np.divmod(keys[-1], states)
        picks, chances = policies.picks_in(tops[-1][stack - stacks], state)
        acts.append(np.argwhere((chances > 0) & (picks < actions)) + np.array([first, 0]))
        node, place = np.nonzero((chances > 0) & (picks >= actions))
        calls.append(np.column_stack([first + node, place]))
        callers, callees, where = stack[node], picks[node, place] - actions, state[node]
        stacks += len(pairs)

    entries = np.zeros(menu.shape, int)
    entries[menu != EMPTY] = begins[0]
    called = np.column_stack([np.concatenate(calls), np.concatenate(begins[1:])])
    tables = *map(np.concatenate, (keys, tops, parents)), entries, np.concatenate(acts).T, called.T
    return Nodes._make(table.astype(np.int32) for table in tables)


_policies_of = jax.jit(policies_of)


class Links(NamedTuple):
    """How the nodes lead to each other in a task.

    Attributes:
        beta: [N] the chance that a node's top option ends on arriving there.
        below: [N] the node at which the rest of its stack then arrives.
        pairs: the action and the state of each of the `acts`.
        ahead: [K, acts] the node at which each of its outcomes arrives.
        chances: those of the `acts`, and those of the `calls`.
    """

    nodes: Nodes
    beta: jax.Array
    below: jax.Array
    pairs: tuple[jax.Array, jax.Array]
    ahead: jax.Array
    chances: tuple[jax.Array, jax.Array]

    @classmethod
    def of(cls, mdp: MDP, options: OptionSet, nodes: Nodes) -> "Links":
        """Links the nodes of a set."""
        policies, real = policies_of(mdp.available, options), mdp.rewards.dtype
        stack, state = jnp.divmod(nodes.keys, mdp.num_states)
        top, acting = nodes.policies[stack], nodes.acts[0]

        def arrival(stack: jax.Array, state: jax.Array) -> jax.Array:
            """Where a stack has no node, its top option is sure to end."""

            def pop(_: int, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
                key = found[0] * mdp.num_states + state
                node = jnp.searchsorted(nodes.keys, key).astype(jnp.int32)
                exists = nodes.keys[node] == key
                stack = jnp.where(exists, found[0], nodes.parents[found[0]])
                return stack, jnp.where(exists, node, state)

            first = jnp.broadcast_to(stack, state.shape), state
            return jax.lax.fori_loop(0, form_of(options).depth, pop, first)[1]

        picks, chances = policies.picks_in(top, state)
        action, chances = picks[*nodes.acts].astype(jnp.int32), chances.astype(real)
        successors = mdp.successors[state[acting], action].T.astype(jnp.int32)
        return cls(
            nodes,
            beta=jnp.where(stack > 0, policies.beta[top, state].astype(real), 0),
            below=arrival(nodes.parents[stack], state),
            pairs=(action, state[acting]),
            ahead=arrival(stack[acting][None], successors),
            chances=(chances[*nodes.acts], chances[*nodes.calls[:2]]),
        )
