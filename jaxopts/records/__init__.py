"""Recorders, which measure a run: `jo.learn(..., record=[jo.records.Episodes(200)])`."""

from jaxopts.engine.recorder import Recorder
from jaxopts.records.counts import Choices, Episodes, Visits
from jaxopts.records.cover import Cover
from jaxopts.records.greedy import Greedy, Rollouts
from jaxopts.records.regret import Regret

__all__ = ["Choices", "Cover", "Episodes", "Greedy", "Recorder", "Regret", "Rollouts", "Visits"]
