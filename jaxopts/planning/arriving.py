"""A best policy without discounting, where to put a reward off for ever ties with taking it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.planning.backups import ModelBackup, StepBackup


class _Search(NamedTuple):
    policy: jax.Array  # [S]
    arrives: jax.Array  # [S] where it is known to
    running: jax.Array  # [O, S] each option's chance of leading there
    stage: jax.Array  # 0 heads for the episode's end, 1 also for states worth 0, and 2 is done


def arriving_policy(
    backup: StepBackup | ModelBackup, q: jax.Array, slack: jax.Array, needed: jax.Array
) -> jax.Array:
    """[S] a slot within `slack` [S] of the best in q [M, S]; unless `needed`, the first best.

    It works outwards from where episodes end. A state takes, of its tied slots, the one likeliest
    to end the episode or to reach a state that has its slot already.
    """
    best, ending = q.max(axis=0), backup.ending()
    tied = backup.available & (q >= (best - slack)[None])
    is_free = jnp.concatenate(backup(backup.zero)[0]) == 0
    resting = jnp.argmax(jnp.where(tied, 1 + is_free.astype(jnp.int32), 0), axis=0)

    def widen(search: _Search) -> _Search:
        blocks, running = ending((search.arrives.astype(q.dtype), search.running))
        chances = jnp.where(tied, jnp.concatenate(blocks), 0)
        found = ~search.arrives & (chances.max(axis=0) > 0)
        stuck = ~found.any() & ((running > 0) == (search.running > 0)).all()
        rests = stuck & ~search.arrives & (best == 0)
        policy = jnp.where(found, chances.argmax(axis=0), jnp.where(rests, resting, search.policy))
        stage = search.stage + stuck.astype(jnp.int32)
        return _Search(policy, search.arrives | found | rests, running, stage)

    stage = jnp.where(needed, 0, 2).astype(jnp.int32)
    first = _Search(q.argmax(axis=0), ~tied.any(axis=0), backup.zero[1], stage)
    return jax.lax.while_loop(lambda s: (s.stage < 2) & ~s.arrives.all(), widen, first).policy
