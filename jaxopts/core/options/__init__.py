"""Sets of options. Only this folder knows how one is laid out; all others ask it questions."""

from jaxopts.core.options.option_set import OptionSet
from jaxopts.core.options.tables import EMPTY

__all__ = ["EMPTY", "OptionSet"]
