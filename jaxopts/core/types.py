"""Names for the kinds of value that pass through `jit`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
"""An array that is JAX's if it is traced, and may otherwise stay on the host."""

Table: TypeAlias = Any
"""An array as a user gives it: JAX's or NumPy's, nested lists, or where stated a sparse matrix."""

Key: TypeAlias = jax.Array
"""One of JAX's random keys."""

Words: TypeAlias = jax.Array
"""[2] a key's 32-bit words."""

Scalar: TypeAlias = jax.Array | float
"""One number, which may be traced."""

Count: TypeAlias = jax.Array | int
"""One whole number, which may be traced."""

Flag: TypeAlias = jax.Array | bool
"""One boolean, which may be traced."""

Rate: TypeAlias = Scalar | Callable[[jax.Array], jax.typing.ArrayLike]
"""A number, or a schedule: a function of the primitive step count, such as one of optax's."""

PyTree: TypeAlias = Any
"""Arrays in any nesting of containers."""
