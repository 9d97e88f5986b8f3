"""Parameter sweeps: run a spec on every core or GPU, and load its results."""

from typing import TYPE_CHECKING

from jaxopts._lazy import lazy_names

if TYPE_CHECKING:
    from jaxopts.discovery.shared.traits import traits
    from jaxopts.sweeps.running.runner import run
    from jaxopts.sweeps.store.dataset import load
    from jaxopts.sweeps.user_code.conformance import check_agent, check_discovery

__all__ = ["SweepError", "check_agent", "check_discovery", "load", "run", "traits"]


class SweepError(RuntimeError):
    """A sweep could not go on. Its finished shards are kept."""


# Imported on first use, so that a worker loads no xarray.
__getattr__ = lazy_names(
    __name__,
    {
        "load": "sweeps.store.dataset",
        "run": "sweeps.running.runner",
        "traits": "discovery.shared.traits",
    }
    | dict.fromkeys(("check_agent", "check_discovery"), "sweeps.user_code.conformance"),
)


def __dir__() -> list[str]:
    return __all__
