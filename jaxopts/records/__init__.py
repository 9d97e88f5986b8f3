"""Recorders, which measure a run: `jo.learn(..., record=[jo.records.Episodes(200)])`."""

from jaxopts.engine.recorder import Recorder as Recorder
from jaxopts.records.counts import Choices as Choices
from jaxopts.records.counts import Episodes as Episodes
from jaxopts.records.counts import Visits as Visits
from jaxopts.records.cover import Cover as Cover
from jaxopts.records.greedy import Greedy as Greedy
from jaxopts.records.greedy import Rollouts as Rollouts
from jaxopts.records.regret import Regret as Regret

__all__ = sorted(name for name, value in vars().items() if callable(value))
