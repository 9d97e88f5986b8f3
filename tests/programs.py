"""Runs a function of one run on both back ends, and makes random programs to run."""

import os

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.compiler.primitive import compiled, default_backend

PROGRAMS = int(os.environ.get("RANDOM_PROGRAMS", 0))
"""Each takes seconds, so a few run by default. After a change to the compiler, ask for 200."""

MODES = ("clip", "drop", "promise_in_bounds")
WRITES = ("set", "add", "subtract", "multiply", "min", "max")


def strictly(function, *arguments):
    """Compiled, with no falling back."""
    with default_backend("compiled"):
        return compiled(function, *arguments)


def on_both(function, *arguments, in_axes=0):
    """The leaves of a batch's results: compiled, and from plain JAX."""
    ours = jax.jit(jax.vmap(lambda *x: strictly(function, *x), in_axes))(*arguments)
    theirs = jax.jit(jax.vmap(function, in_axes))(*arguments)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    return zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True)


def assert_same(function, *arguments, in_axes=0):
    for (path, ours), theirs in on_both(function, *arguments, in_axes=in_axes):
        np.testing.assert_array_equal(ours, theirs, jax.tree_util.keystr(path), strict=True)


def wild_indices(rng, shape, size, dtype=np.int32):
    """Indices into an axis, half of which are negative, past its end, or as far off as can be."""
    limits = np.iinfo(dtype)
    wild = np.array(
        [n for n in (-1, -size, -size - 1, size) if limits.min <= n <= limits.max], dtype
    )
    wild = np.append(wild, np.array([limits.min, limits.max, limits.max // 2 + 1], dtype))
    tame = rng.integers(min(size, limits.max), size=shape).astype(dtype)
    return np.where(rng.random(shape) < 0.5, tame, rng.choice(wild, shape))


class RandomProgram:
    """A function of three integer tables of one shape and two numbers, which gives five such.

    Its statements may use any table that there has ever been, so that old ones are read after newer
    ones were made from them, and one table can stand in several places.
    """

    def __init__(self, seed, depth=2):
        self.seed, self.depth = seed, depth

    def __call__(self, tables, numbers):
        rng, tables, numbers = np.random.default_rng(self.seed), list(tables), list(numbers)

        def pick(items):
            """Mostly the newest."""
            return items[-min(rng.geometric(0.45), len(items))]

        def place(axis):
            size = tables[0].shape[axis]
            return pick(numbers) % (2 * size + 3) - size - 1

        kinds = [self.write, self.write, self.read, self.whole] + [self.control] * bool(self.depth)
        for turn in range(rng.integers(3, 8)):
            kind = self.control if self.depth == 2 and turn == 0 else rng.choice(kinds)
            kind(rng, tables, numbers, pick, place)
        return [pick(tables) for _ in range(3)], [pick(numbers) + n for n in range(2)]

    def write(self, rng, tables, numbers, pick, place):
        table, value = pick(tables), pick(numbers)
        where, value = [
            lambda: ((place(0), place(1)), value),
            lambda: (place(0), pick(tables)[place(0)] + value),
            lambda: ((slice(None), place(1)), value),
        ][rng.choice(3, p=[0.5, 0.35, 0.15])]()
        write = getattr(table.at[where], rng.choice(WRITES))
        tables.append(write(value, mode=rng.choice(MODES[:2])))

    def read(self, rng, tables, numbers, pick, place):
        table = pick(tables)
        value = [
            lambda: table[place(0), place(1)],
            lambda: table.at[place(0)].get(mode="fill", fill_value=7).max(),
            lambda: table[place(0)].argmin().astype(table.dtype),
            lambda: table.sum(),
        ][rng.integers(4)]()
        numbers.append(value + 3 * pick(numbers))

    def whole(self, rng, tables, numbers, pick, place):
        one, other = pick(tables), pick(tables)
        made = [
            lambda: jnp.where(pick(numbers) % 2 == 0, one, other),
            lambda: one * pick(numbers) + other,
            lambda: one[::-1] - other,
            lambda: one - other.max(axis=1, keepdims=True),
            lambda: one.ravel().at[place(0)].add(5).reshape(one.shape),
            lambda: one.T.reshape(one.shape),
        ]
        tables.append(made[rng.integers(len(made))]())

    def control(self, rng, tables, numbers, pick, place):
        bodies = [RandomProgram(rng.integers(2**32), self.depth - 1) for _ in range(3)]
        first = [pick(tables) for _ in range(3)], [pick(numbers) for _ in range(2)]
        outer, number, kind = pick(tables), pick(numbers), rng.integers(4)

        def turn(count, carry):
            return bodies[0]([outer, *carry[0]], [count, *carry[1]])

        if kind == 0:
            made = jax.lax.fori_loop(0, 3, turn, first)
        elif kind == 1:
            made = jax.lax.fori_loop(0, number % 4, turn, first)
        elif kind == 2:
            made = jax.lax.switch(number % 5 - 1, bodies, *first)
        else:

            def emitting(carry, row):
                carry = turn(row.sum(), carry)
                return carry, carry[0][0][carry[1][0] % len(outer)]

            made, rows = jax.lax.scan(emitting, first, outer, reverse=bool(rng.integers(2)))
            tables.append(rows)
        tables += made[0]
        numbers += made[1]
