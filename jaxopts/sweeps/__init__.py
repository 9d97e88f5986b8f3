"""Parameter sweeps: run a spec on every core or GPU, and load its results."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that a worker loads no xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
