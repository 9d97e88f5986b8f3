"""Several devices: how they share a batch under `jit`, and how other code can ignore them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, AxisType, ManualAxisType

T = TypeVar("T")
Arguments = ParamSpec("Arguments")
Axes = tuple[tuple[int, ...], ...]
"""For each operand, the batch axes with which it begins."""
Arrays = dict[int, jax.Array]
"""The arrays among a function's arguments, by their places among its leaves."""


@dataclasses.dataclass(frozen=True)
class Split:
    """How the devices of a `mesh` share a batch of some `sizes`.

    Attributes:
        names: for each batch axis, the axes of the mesh that divide it.
    """

    mesh: AbstractMesh
    sizes: tuple[int, ...]
    names: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, context: Any, sizes: tuple[int, ...]) -> "Split":
        """For a lowering. Each free axis of the mesh goes where it leaves the smallest share."""
        mesh, devices = mesh_of(context.avals_in), context.module_context.axis_context
        if mesh.empty and isinstance(devices, mlir.ShardingContext):
            mesh = AbstractMesh((devices.num_devices,), ("runs",), (AxisType.Auto,))
        split = cls(mesh, sizes, ((),) * len(sizes))
        for name in mesh.auto_axes:
            finer = [split._along(axis, name) for axis in range(len(sizes))]
            split = min([split, *finer], key=lambda each: math.prod(each.share))
        return split

    @property
    def share(self) -> tuple[int, ...]:
        """The sizes of each device's batch."""
        return tuple(-(-size // self._parts(axis)) for axis, size in enumerate(self.sizes))

    def lower(
        self, function: Callable[..., Any], axes: Axes, context: Any, operands: Sequence[Any]
    ) -> Any:
        """Has each device call a function on its share. Runs are repeated to make shares equal."""
        sharding = jax.NamedSharding(self.mesh, jax.P())
        types = [
            jax.core.ShapedArray(aval.shape, aval.dtype, sharding=sharding)
            for aval in context.avals_in
        ]
        on_each = jax.shard_map(
            lambda *shares: function(*map(anew_if_empty, shares)),
            mesh=self.mesh,
            axis_names=set(self.mesh.auto_axes),
            in_specs=tuple(jax.P(*(self.names[axis] for axis in own)) for own in axes),
            out_specs=jax.P(*self.names),
            check_vma=False,
        )

        def on_all(*operands: jax.Array) -> list[jax.Array]:
            results = on_each(*map(self._padded, operands, axes))
            return [result[tuple(map(slice, self.sizes))] for result in results]

        with jax.sharding.use_abstract_mesh(self.mesh):
            return mlir.lower_fun(on_all)(context.replace(avals_in=types), *operands)

    def _along(self, axis: int, name: str) -> "Split":
        names = *self.names[:axis], (*self.names[axis], name), *self.names[axis + 1 :]
        return dataclasses.replace(self, names=names)

    def _parts(self, axis: int) -> int:
        return math.prod(self.mesh.shape[name] for name in self.names[axis])

    def _padded(self, operand: jax.Array, own: tuple[int, ...]) -> jax.Array:
        for place, axis in enumerate(own):
            if (size := self.share[axis] * self._parts(axis)) > self.sizes[axis]:
                operand = jnp.take(operand, np.arange(size), place, mode="clip")
        return operand


def mesh_of(avals: Iterable[Any]) -> AbstractMesh:
    """The mesh that is set, or else that of some types, of which constants' may have none."""
    meshes = [jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in avals)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def anew_if_empty(array: jax.Array) -> jax.Array:
    """The same array. An empty one from outside a `shard_map` crashes JAX 0.11.2's partitioner."""
    return array if array.size else jnp.zeros(array.shape, array.dtype)


def as_on_one_device(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """A function whose arguments don't tell it how they lie on several devices.

    Otherwise it couldn't index a table with explicitly sharded numbers, and inside `shard_map` its
    loops couldn't start from constants. It must close over no array that is traced or on a mesh.
    """

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> T:
        leaves, structure = jax.tree.flatten((arguments, keywords))
        arrays = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

        def call(arrays: Arrays) -> T:
            given = dict(enumerate(leaves)) | jax.tree.map(anew_if_empty, arrays)
            positional, named = jax.tree.unflatten(structure, given.values())
            return function(*positional, **named)

        return _with_automatic_axes(functools.partial(_without_variation, call), arrays)

    return wrapped


def _with_automatic_axes(function: Callable[[Arrays], T], arrays: Arrays) -> T:
    mesh = mesh_of(map(jax.typeof, arrays.values()))
    if not (arrays and mesh.explicit_axes):
        return function(arrays)
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())
        return automatic(arrays)


def _without_variation(function: Callable[[Arrays], T], arrays: Arrays) -> T:
    """Its arguments seem equal on all devices, and all its results vary as any of them does."""
    if not (varying := frozenset().union(*map(_varying_axes, arrays.values()))):
        return function(arrays)

    def widened(array: jax.Array) -> jax.Array:  # which sums its derivative over the devices
        return jax.lax.pcast(array, tuple(varying - _varying_axes(array)), to="varying")

    # A derivative must keep nothing from in between, which would pass for equal on all devices.
    @jax.checkpoint
    def retyped(arrays: Arrays) -> T:
        return _retyped(function(_retyped(arrays, frozenset())), varying)

    return retyped(jax.tree.map(widened, arrays))


def _varying_axes(array: jax.Array) -> frozenset[str]:
    return jax.typeof(array).manual_axis_type.varying


def _retyped(tree: T, varying: frozenset[str]) -> T:
    return jax.tree.map(functools.partial(_retype_p.bind, varying=varying), tree)


def _type_with(aval: Any, varying: frozenset[str]) -> Any:
    sharding = aval.sharding.update(mesh=mesh_of([aval]))
    return aval.update(sharding=sharding, manual_axis_type=ManualAxisType(varying=varying))


# The identity, which changes only the axes along which `shard_map` takes an array to vary.
_retype_p = core.Primitive("jaxopts_retype")
_retype_p.def_impl(lambda x, varying: x)
_retype_p.def_abstract_eval(_type_with)
ad.deflinear2(
    _retype_p, lambda change, x, varying: [_retyped(change, x.aval.manual_axis_type.varying)]
)
batching.defvectorized(_retype_p)
mlir.register_lowering(_retype_p, lambda _, x, varying: [x])
