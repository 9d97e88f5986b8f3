"""What a result folder holds the results of, and whether two specs are the same experiment."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jaxopts.core.files import check_version
from jaxopts.sweeps.configs import Config, configs_of, identity, swept_parameters
from jaxopts.sweeps.spec import SWEPT_DOMAIN_KEYS, Spec, resolve

FORMAT_VERSION = 1
MAX_RUNS = 10**8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """A spec, with the facts about its domain that its results need in order to stand alone.

    Attributes:
        spec: the resolved spec, in which each file has its `sha256`.
        tasks: the number of tasks.
        map_text: the content of the map file, if there is one.
    """

    spec: Spec
    tasks: int
    map_text: str | None = None

    @classmethod
    def from_json(cls, text: str, path: Path) -> "Experiment":
        """Reads what `to_json` wrote into the file at `path`."""
        record = json.loads(text)
        check_version(path, record["format_version"], FORMAT_VERSION)
        return cls(spec=resolve(record["spec"]), tasks=record["tasks"], map_text=record["map"])

    @functools.cached_property
    def to_json(self) -> str:
        """The stored form. Like the device, the back end is noted in each shard's versions."""
        spec = msgspec.to_builtins(self.spec)
        del spec["backend"]
        record = {"spec": spec, "map": self.map_text, "tasks": self.tasks}
        return json.dumps({"format_version": FORMAT_VERSION} | record)

    @functools.cached_property
    def configs(self) -> list[Config]:
        """The configurations, in the spec's order."""
        return configs_of(self.spec)

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        """Each configuration's place in `configs`, by its identity."""
        return {config.identity: number for number, config in enumerate(self.configs)}

    @functools.cached_property
    def swept(self) -> list[str]:
        """The qualified names of the swept parameters."""
        return swept_parameters(self.configs)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of configurations, tasks and seeds."""
        return len(self.configs), self.tasks, self.spec.seeds

    @property
    def domain_label(self) -> str:
        """The domain's name, or its file's."""
        domain = self.spec.domain
        return domain["name"] if "name" in domain else Path(domain["map"]).name

    def set_size(self, config: Config) -> int:
        """How many consecutive seeds of a configuration share one random option set."""
        return self.spec.agents_per_set if config.draws_options else 1

    def stretched(self, others: Sequence["Experiment"]) -> "Experiment":
        """This experiment with as many tasks and seeds as any of the others."""
        tasks, seeds = (max(other.shape[axis] for other in (self, *others)) for axis in (1, 2))
        if (tasks, seeds) == self.shape[1:]:
            return self
        drawn = self.spec.tasks if self.spec.tasks == "all" else tasks
        spec = msgspec.structs.replace(self.spec, tasks=drawn, seeds=seeds)
        return dataclasses.replace(self, spec=spec, tasks=tasks)

    def lacks(self, other: "Experiment") -> str | None:
        """A setting or configuration that only `other` has, or None. Counts of runs may differ."""
        for key in ("steps", "points", "seed", "agents_per_set"):
            if getattr(self.spec, key) != getattr(other.spec, key):
                return f"{key} = {getattr(other.spec, key)}"
        if self._domain_identity != other._domain_identity:
            same_name = self.domain_label == other.domain_label
            return f"{'another form of ' if same_name else ''}the domain {other.domain_label}"
        if (self.spec.tasks == "all") != (other.spec.tasks == "all"):
            return f"tasks = {json.dumps(other.spec.tasks)}"
        for config in other.configs:
            if config.identity not in self.numbers:
                ours = {item for own in self.configs for item in own.parameters.items()}
                new = [item[0] for item in config.parameters.items() if item not in ours]
                return f"the configuration ({config.describe(new or other.swept)})"
        return None

    @property
    def _domain_identity(self) -> str:
        hidden = (*SWEPT_DOMAIN_KEYS, "format", "layout")  # the checksum covers the last two
        return identity({k: v for k, v in self.spec.domain.items() if k not in hidden})
