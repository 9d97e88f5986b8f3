"""A batched JAX simulator for tabular reinforcement learning with options."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that `jaxopts --help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
