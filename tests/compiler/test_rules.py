"""Each of the compiler's rules against XLA, on edge cases and on seeded random values."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import ad_checkpoint, lax
from programs import MODES, WRITES, assert_same, on_both, strictly, wild_indices
from support import keys, slow

from jaxopts.compiler import sampling, sorting
from jaxopts.compiler.expansions import EXPANSIONS
from jaxopts.compiler.rules import RULES

pytestmark = pytest.mark.usefixtures("optimising", "x64")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
RUNS = 11
SMALL, LARGE = (3, 5), (9, 37)  # one in registers, and one in memory with rows too long for them
SHAPES = [SMALL, LARGE]


def each_in_one_shape(**shapes):
    """Pairs of a shape and a type. A type in its other shape is slow."""
    return [
        (pytest.param if shape == chosen else slow)(shape, dtype)
        for dtype, chosen in shapes.items()
        for shape in SHAPES
    ]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        wanted = [limits.min, limits.max, limits.max - 1, 0, 1, 2, 7, limits.bits, -1, -7]
        return np.array([n for n in wanted if n >= limits.min], dtype)
    sizes = [0, 0.5, 1, 2, 2.5, 3, 1e-5, 200, 300, 7e4, 2.0**31, 2.0**32, 2.0**64, 1e30, np.inf]
    return np.array([np.nan, *sizes, *(-np.array(sizes))], dtype)


def edge_pairs(dtype):
    return np.array(list(itertools.product(edge_values(dtype), repeat=2)), dtype).T


def whole_numbers(shape, dtype="float32", seed=0):
    """Sums and products of a few of these are exact. Some floats are NaN."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-2, 4, (RUNS, *shape)).astype(dtype)
    if dtype in FLOATS:
        values[::3].flat[rng.integers(values[::3].size, size=6)] = np.nan
    return values


def exact_arithmetic(a, b):
    names = ["eq", "ne", "lt", "le", "gt", "ge", "max", "min"]
    results = {to: lax.convert_element_type(a, to) for to in DTYPES}
    results["select"] = lax.select(a < b, a, b)
    if a.dtype != bool:
        names += ["add", "sub", "mul", "div"]
        names += ["rem"] * (a.dtype.kind != "f" or jax.default_backend() == "cpu")
        results |= {"neg": lax.neg(a), "sign": lax.sign(a), "square": lax.square(a), "cube": a**3}
        results |= {"clamp": lax.clamp(b, a, b + 5), "abs": abs(a), "fma": a * 2 - b}
        results["fma, negated"] = b - a * 2
        results["bytes"] = lax.bitcast_convert_type(jnp.where(a == a, a, 0), np.uint8)
        results["word"] = lax.bitcast_convert_type(results["bytes"], a.dtype)
    if a.dtype.kind == "f":
        results |= {f.__name__: f(a) for f in (lax.floor, lax.ceil, lax.is_finite, lax.sqrt)}
        results |= {"away": lax.round(a), "even": jnp.round(a), "inverse": a**-1}
        results |= {p.name: p.bind(a, b) for p in (lax.eq_to_p, lax.lt_to_p, lax.le_to_p)}
        results["nextafter"] = lax.nextafter(a, b)
        results["add_any"] = jax.grad(lambda x: x * b + x)(a)
    else:
        names += ["bitwise_and", "bitwise_or", "bitwise_xor"]
        results["not"] = ~a
    if a.dtype.kind in "iu":
        names += ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
        names += ["mulhi"] * (a.dtype.itemsize < 8)
        results |= {"clz": lax.clz(a), "ones": lax.population_count(a)}
    return results | {name: getattr(lax, name)(a, b) for name in names}


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_is_xlas_on_every_pair_of_edge_values(dtype):
    assert_same(exact_arithmetic, *edge_pairs(dtype))


ELEMENTARY = {
    lax.exp: np.exp,
    lax.exp2: np.exp2,
    lax.expm1: np.expm1,
    lax.log: np.log,
    lax.log1p: np.log1p,
    lax.logistic: scipy.special.expit,
    lax.tanh: np.tanh,
    lax.sin: np.sin,
    lax.cos: np.cos,
    lax.rsqrt: lambda x: 1 / np.sqrt(x),
    lax.erf_inv: scipy.special.erfinv,
    lax.erf: scipy.special.erf,
    lax.erfc: np.vectorize(math.erfc),  # SciPy's loses digits in the tail
    lax.lgamma: lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
}


def elementary(x, y):
    return [function(x) for function in ELEMENTARY] + [lax.pow(x, y)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions_are_within_a_few_units_in_the_last_place(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    drawn = rng.normal(size=(2, 6000)) * 10.0 ** rng.uniform([[-7], [-2]], [[3], [1]], (2, 6000))
    drawn[0, :40] = 1 - 2.0 ** -rng.integers(1, limits.nmant, 40)
    x, y = np.hstack([edge_pairs(dtype), drawn.astype(dtype)])
    wide = x.astype(np.float64)
    with np.errstate(all="ignore"):
        truths = [f(wide) for f in ELEMENTARY.values()] + [wide ** y.astype(np.float64)]
        truths = [truth.astype(dtype) for truth in truths]
    names = [function.__name__ for function in ELEMENTARY] + ["pow"]
    for name, ((_, ours), _), truth in zip(names, on_both(elementary, x, y), truths, strict=True):
        kept = ~((abs(x) > 1e15) & np.isfinite(x) & (name in ("sin", "cos")))
        ours, truth = np.asarray(ours)[kept], truth[kept]
        near_zero = 2e-14 if name == "lgamma" else 4 * limits.tiny
        np.testing.assert_allclose(ours, truth, 4 * limits.eps, near_zero, err_msg=name)


def uncompilable(x):
    return x.astype(np.float16).astype(x.dtype)


def rearrangements(x):
    rows, columns = x.shape
    return {
        "transpose": x.T,
        "reshape": lax.reshape(x, (rows, 1, columns), dimensions=(1, 0)).squeeze(1),
        "broadcast": jnp.broadcast_to(x[:, None], (rows, 2, columns)),
        "slice": (x[1:, ::2], x[:0]),
        "rev": x[::-1, ::-1],
        "split": jnp.split(x, [1, 1, 4], axis=1),
        "unstack": jnp.unstack(x),
        "concatenate": jnp.concatenate([x, x[:, :0], x[:, :2]], axis=1),
        "stack": jnp.stack([x, x[::-1]], axis=1),
        "tile": jnp.tile(x, (2, 3)),
        "pad": lax.pad(x, x[0, 0], [(1, -1, 0), (-2, 3, 2)]),
        "iota": lax.broadcasted_iota(np.int16, x.shape, 1),
        "constant": jax.jit(lambda x: jnp.where(np.indices(x.shape).sum(0) % 3 > 0, x, x[0]))(x),
        "unchanged": lax.optimization_barrier(lax.stop_gradient(jnp.copy(x))),
        "name": jax.checkpoint(lambda x: ad_checkpoint.checkpoint_name(x, "x"))(x),
        "platform": lax.platform_dependent(x, cuda=uncompilable, default=jnp.flip),
    }


@pytest.mark.parametrize(
    ("shape", "dtype"), each_in_one_shape(bool=LARGE, int16=SMALL, float64=LARGE)
)
def test_elements_go_where_xla_puts_them(shape, dtype):
    assert_same(rearrangements, whole_numbers(shape, dtype))


def reductions(x):
    if x.dtype == bool:
        folds, others = [jnp.all, jnp.any, jnp.max, jnp.argmax], [x @ x.T]
    else:
        folds = [jnp.sum, jnp.max, jnp.min, jnp.argmax, jnp.argmin]
        others = [jnp.prod(jnp.sign(x), 1), x[:0].sum(0), x @ x.T, x[:, 0] @ x]
        others += [jnp.einsum("ab,ab->a", x, x), lax.cumsum(x, 1), lax.cumsum(x, 0, reverse=True)]
        others += [lax.cumprod(jnp.sign(x), 1), lax.cummax(x, 1), lax.cummin(x, 0)]
    if x.dtype.kind in "iu":
        others += [lax.reduce_xor(x, [1]), lax.reduce_and(x, [0]), lax.reduce_max(x[:0], [0])]
    return [fold(x, axis) for fold in folds for axis in (0, 1, None)], others


@pytest.mark.parametrize(
    ("shape", "dtype"), each_in_one_shape(bool=LARGE, uint8=SMALL, int64=SMALL, float32=LARGE)
)
def test_reductions_are_xlas(shape, dtype):
    assert_same(reductions, whole_numbers(shape, dtype))


def sorts(x, y):
    return {
        "sort": (jnp.sort(x, axis=0), jnp.sort(x[0], descending=True), jnp.sort(x[:, :0])),
        "argsort": jnp.argsort(x),
        "two keys": lax.sort((y[0], x[0], x[1]), num_keys=2),
        "lexsort": jnp.lexsort((x[0], y[0] > 0)),
        "median": jnp.median(y[0].astype(np.float32)),
        "top_k": (lax.top_k(x, 3), lax.top_k(y[:, :2], 2, axis=0)),
    }


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 5), "float32"), ((2, 6), "int8"), ((9, 37), "float64")]
)
def test_sorting_is_xlas_with_ties_zeros_and_nans(shape, dtype):
    values = edge_values(dtype)
    x = np.random.default_rng(2).choice(np.append(values, -values), (RUNS, *shape))
    assert_same(sorts, x, whole_numbers(shape, "uint16"))


def test_the_longest_row_is_sorted_and_a_longer_one_is_refused():
    x = whole_numbers((sorting.MAX_LENGTH + 1,))
    assert_same(jnp.argsort, x[:, 1:])
    with pytest.raises(ValueError, match=r"sorting more than 1,024 elements at .*test_rules"):
        strictly(lambda row: jnp.sort(row), x[0])


def reads(x, i, j):
    places = [i[0], (i[0], j[0]), (slice(None), j[0]), i[:3], (i[:3], j[:3]), (i, j), i]
    results = {
        f"{mode}, {number}": x.at[place].get(mode=mode)
        for mode in MODES
        for number, place in enumerate(places)
    }
    results["along"] = jnp.take_along_axis(x, j[: len(x), None], axis=1)
    return results | {"block": lax.dynamic_slice(x, (i[0], j[0]), (2, 4))}


def writes(x, new, i, j):
    """No two indices are equal where a value is set, since XLA may then keep either."""
    results = {"block": lax.dynamic_update_slice(x, new[:2, :4], (i[0], j[0]))}
    results["tall"] = lax.dynamic_update_slice(
        jnp.tile(x, (12, 1)), jnp.tile(new, (11, 1))[:, :2], (i[0], j[0])
    )
    for mode, write in zip(
        itertools.cycle(MODES), WRITES + WRITES[:2][::-1] + WRITES[:1], strict=False
    ):
        cases = [(i[0], new[0]), ((i[0], j[0]), new[0, 0]), ((slice(None), j[0]), new[:, 0])]
        if write != "set":
            cases += [(i[:3], new[:3]), ((i, j), jnp.sign(jnp.resize(new, len(i))))]
        for number, (place, value) in enumerate(cases):
            results[f"{write}, {mode}, {number}"] = getattr(x.at[place], write)(value, mode=mode)
    results["each row"] = jax.vmap(lambda row, n: row.at[n].add(1))(x, j[: len(x)])
    return results


INDEXED = [
    ((3, 5), "uint16", "int16"),
    ((9, 6), "int8", "uint8"),
    ((9, 6), "float32", "int64"),
    ((9, 37), "float64", "uint32"),
]
"""The random programs and every agent have indices of int32."""


def indices(shape, dtype):
    rng = np.random.default_rng(1)
    return [wild_indices(rng, (RUNS, 35), size, dtype) for size in shape]


@pytest.mark.parametrize(("shape", "dtype", "index_dtype"), INDEXED)
def test_any_index_of_a_read_is_clamped_or_dropped_as_jax_does(shape, dtype, index_dtype):
    assert_same(reads, whole_numbers(shape, dtype), *indices(shape, index_dtype))


@pytest.mark.parametrize(
    ("shape", "dtype", "index_dtype"),
    [INDEXED[0], slow(*INDEXED[1]), slow(*INDEXED[2]), INDEXED[3]],
)
def test_any_index_of_a_write_is_clamped_or_dropped_as_jax_does(shape, dtype, index_dtype):
    x, new = (whole_numbers(shape, dtype, seed) for seed in (0, 1))
    assert_same(writes, x, new, *indices(shape, index_dtype))


def draws(key, seed):
    first, second = jax.random.split(jax.random.fold_in(key, seed))
    return [
        jax.random.key_data(jax.random.split(jax.random.key(seed), 3)),
        jax.random.uniform(first, (3,), np.float32),
        jax.random.bits(jax.random.wrap_key_data(jax.random.key_data(second)), (40,), np.uint64),
        jax.random.randint(first, (), 0, 7),
        jax.random.categorical(second, jnp.arange(4.0)),
        jax.random.choice(second, 3, p=jnp.array([0.25, 0.25, 0.5])),
        jax.random.permutation(first, 7),
        jax.random.choice(first, 40, (3,), replace=False),
        jax.random.choice(second, 4, (2,), replace=False, p=jnp.array([0.1, 0.2, 0.3, 0.4])),
        jnp.round(1e6 * jax.random.normal(first)),
    ]


def test_random_numbers_are_jaxs():
    assert_same(draws, keys(RUNS), np.arange(RUNS, dtype=np.int32))


def shaped_draws(key, alpha):
    """The shapes α also serve as bounds and rates."""
    dtype, pair = alpha.dtype, jax.random.split(key)
    return {
        "gamma": jax.vmap(lambda key: jax.random.gamma(key, alpha, dtype=dtype))(pair),
        "dirichlet": jax.random.dirichlet(key, alpha[:3], dtype=dtype),
        "poisson": jax.random.poisson(key, alpha[0]),
        "truncated": jax.random.truncated_normal(key, -alpha[0], 1, (2,), dtype),
    }


@pytest.mark.parametrize("dtype", FLOATS)
def test_draws_from_shaped_distributions_are_jaxs_but_for_rounding(dtype):
    alpha = 10 ** np.random.default_rng(3).uniform(-1, 2, (64, 40)).astype(dtype)
    alpha[:5, 0] = 0, 1, 10, np.nan, -0.5
    eps = np.finfo(dtype).eps
    for (path, ours), theirs in on_both(shaped_draws, keys(64), alpha):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, 1000 * eps, 4 * eps, err_msg=str(path))


def test_the_expansion_of_poisson_draws_is_jaxs_whether_or_not_this_version_needs_it():
    rates = np.append([0, np.nan, 10], np.geomspace(0.01, 300, 500)).astype(np.float32)
    ours = jax.vmap(lambda *x: strictly(lambda *x: sampling.poisson(*x, np.int64), *x))
    theirs = jax.vmap(jax.random.poisson)
    np.testing.assert_array_equal(ours(keys(503), rates), theirs(keys(503), rates), strict=True)


def test_these_tests_reach_every_rule():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from primitives(inner)

    x, i = np.ones((9, 6), np.float32), np.zeros(35, np.int32)
    calls = [(exact_arithmetic, x[0, 0], x[0, 0]), (exact_arithmetic, i[0], i[0])]
    calls += [(reductions, x.astype(dtype)) for dtype in (bool, np.int32)]
    calls += [(elementary, x, x), (rearrangements, x), (reads, x, i, i), (writes, x, x, i, i)]
    calls += [(draws, keys(1)[0], i[0]), (shaped_draws, keys(1)[0], x[0]), (sorts, x, x)]
    seen = {name for f, *arguments in calls for name in primitives(jax.make_jaxpr(f)(*arguments))}
    seen.add("random_poisson")  # a primitive only in later versions of JAX
    # The compiler makes the first two, `draws` expands into two, `shard_map` adds the rest.
    assert {*RULES, *EXPANSIONS} - seen == {
        "constant",
        "fma",
        "threefry2x32",
        "iota_2x32_shape",
        "pvary",
        "reshard",
    }


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_lose_no_more_than_a_few_roundings(dtype):
    def sums(x):
        return x.sum(), x @ jnp.ones_like(x), x.cumsum()[-1]

    terms = np.full((2, 10**6 + 3), 0.1, dtype)
    terms[1, 777] = np.inf
    for total in jax.vmap(lambda x: strictly(sums, x))(terms):
        exact = [terms.shape[1] * float(terms[0, 0]), np.inf]
        np.testing.assert_allclose(total, exact, rtol=2 * np.finfo(dtype).eps)
