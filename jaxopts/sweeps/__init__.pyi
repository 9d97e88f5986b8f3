from .errors import SweepError
from .running.runner import run
from .store.dataset import load
from .user_code import traits
from .user_code.conformance import check_agent, check_discovery

__all__ = ["SweepError", "check_agent", "check_discovery", "load", "run", "traits"]
