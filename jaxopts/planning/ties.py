"""A best policy that gets somewhere, where the values alone can't tell which slot does.

Without discounting, to put a reward off for ever ties with taking it. With discounting, a reward
that is far enough away is lost in rounding, and leaves a plateau on which all slots tie.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.planning.backups import Backup, BackupTraits, Estimate, first_highest, highest


class _Aims(NamedTuple):
    """Masks [S] of where ties matter, where to head for, and where else if that is out of reach."""

    undecided: jax.Array
    targets: jax.Array
    fallbacks: jax.Array


class _Search(NamedTuple):
    policy: jax.Array  # [S]
    arrives: jax.Array  # [S] where it is known to
    running: jax.Array  # [O, S] each option's chance of leading there
    stage: jax.Array  # 0 heads for the targets, 1 also for the fallbacks, and 2 is done


def best_chances(q: jax.Array) -> jax.Array:
    """[…, M] equal chances for the best slots in q, and none in a state with no choice."""
    best = ((q == q.max(axis=-1, keepdims=True)) & (q > -jnp.inf)).astype(q.dtype)
    return best / best.sum(axis=-1, keepdims=True).clip(1)


def ties_may_matter(
    backup: Backup, traits: BackupTraits, values: jax.Array, q: jax.Array, residual: jax.Array
) -> jax.Array:
    """Whether `best_policy` may be other than the first best slot. It takes no backup to tell."""
    undiscounted, slack, tied, is_first = _ties(backup, traits, q)
    reward, mass = backup.first_steps()
    rise = q[: len(mass)] - reward - mass * values[None]
    margin = 4 * (slack[None] + traits.rounding * abs(reward)) + residual
    moves_on = (is_first & tied)[: len(mass)] & ((mass == 0) | (abs(rise) > margin))
    return ((tied & ~is_first).any(axis=0) & (undiscounted | ~moves_on.any(axis=0))).any()


def best_policy(backup: Backup, estimate: Estimate, q: jax.Array) -> jax.Array:
    """[S] the first best slot in q [M, S], unless it ties with others and may get nowhere.

    For those states it works outwards from the targets. Each takes, of its tied slots, the one
    likeliest to reach a state that has its slot already. Without discounting, the target is the
    episode's end, or failing that a state worth 0, in which it rests.
    """
    best, policy = highest(q), first_highest(q)
    undiscounted, slack, tied, is_first = _ties(backup, backup.traits(), q)
    for_an_end = _Aims(tied.any(axis=0), ~tied.any(axis=0), best == 0)
    for_a_peak = _off_the_plateaus(backup, estimate, is_first, tied, slack)
    aims = jax.tree.map(lambda a, b: jnp.where(undiscounted, a, b), for_an_end, for_a_peak)
    candidates = jnp.where(aims.undecided[None], tied, is_first & tied)
    reaching = backup.paying(jnp.where(undiscounted, backup.endings(), 0))

    def widen(search: _Search) -> _Search:
        blocks, running = reaching((search.arrives.astype(q.dtype), search.running))
        chances = jnp.where(candidates, jnp.concatenate(blocks), 0)
        found = ~search.arrives & (highest(chances) > 0)
        stuck = ~found.any() & ((running > 0) == (search.running > 0)).all()
        return _Search(
            policy=jnp.where(found, first_highest(chances), search.policy),
            arrives=search.arrives | found | (stuck & aims.fallbacks),
            running=running,
            stage=search.stage + stuck.astype(jnp.int32),
        )

    def unfinished(search: _Search) -> jax.Array:
        return (search.stage < 2) & (aims.undecided & ~search.arrives).any()

    is_free = jnp.concatenate(backup(backup.zero)[0]) == 0
    resting = first_highest(jnp.where(tied, 1 + is_free.astype(jnp.int32), 0))
    policy = jnp.where(undiscounted & (best == 0) | (best == -jnp.inf), resting, policy)
    first = _Search(policy, aims.targets, backup.zero[1], jnp.int32(0))
    return jax.lax.while_loop(unfinished, widen, first).policy


def _ties(backup: Backup, traits: BackupTraits, q: jax.Array) -> tuple[jax.Array, ...]:
    """Whether γ = 1; the gap [S] that is a tie; the slots within it [M, S]; and the first best."""
    undiscounted, best = traits.modulus >= 1 - traits.rounding, highest(q)
    slack = jnp.where(undiscounted, 1, 2) * traits.rounding * abs(best)
    is_first = jnp.arange(len(q), dtype=jnp.int32)[:, None] == first_highest(q)[None]
    return undiscounted, slack, backup.available & (q >= (best - slack)[None]), is_first


def _off_the_plateaus(
    backup: Backup, estimate: Estimate, is_first: jax.Array, tied: jax.Array, slack: jax.Array
) -> _Aims:
    """From where the first best slot leads to no other value, to where it leads to a higher one.

    The targets are the highest such state and those above it, since the way out of a costly spot
    also leads upwards.
    """
    values, unpaid = estimate[0], backup.paying(jnp.zeros_like(backup.reward))

    def ahead(estimate: Estimate) -> jax.Array:
        return jnp.where(is_first, jnp.concatenate(unpaid(estimate)[0]), 0).sum(axis=0)

    mass = ahead(jax.tree.map(jnp.ones_like, estimate))
    rise = ahead(estimate) - mass * values
    climbs = tied.any(axis=0) & (rise > slack)
    top = jnp.where(climbs, values, -jnp.inf).max()
    level = (abs(rise) <= slack) & (mass > 0) & (tied.sum(axis=0) > 1)
    return _Aims(level, values >= top - slack, climbs)
