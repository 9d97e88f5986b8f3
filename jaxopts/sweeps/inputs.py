"""Opens the domain and the saved options that a spec names, and pins them by checksum."""

import hashlib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxopts.core.checks import naming
from jaxopts.core.options import OptionSet, tables
from jaxopts.domains.domain import Domain
from jaxopts.domains.graphs import ParsedGraph
from jaxopts.domains.maps import ParsedMap, parse_map
from jaxopts.domains.sources import BUILT_IN, is_map, reader_of
from jaxopts.sweeps.configs import arguments, identity
from jaxopts.sweeps.spec import SWEPT_DOMAIN_KEYS, Spec, Table

_MDP_FIELDS = ("successors", "probabilities", "rewards", "terminates", "available", "start")


class Inputs:
    """What a spec refers to. A checksum covers a file's meaning, not its path or how it was saved.

    Attributes:
        spec: the spec with its checksums, and with the domain's discount if it gave none.
        options: the saved option sets, by the path that the spec has.
        map_text: the content of the map file, or None.
    """

    def __init__(self, spec: Spec, base: Path) -> None:
        self._table, self._base = spec.domain, base
        self._source = spec.domain["name"] if "name" in spec.domain else base / spec.domain["map"]
        self._worlds: dict[str, Domain] = {}
        self.options: dict[str, OptionSet] = {}
        self.map_text: str | None = None
        swept = {key: spec.domain[key] for key in SWEPT_DOMAIN_KEYS if key in spec.domain}
        world = self.world({key: np.ravel(values)[0].item() for key, values in swept.items()})
        # By way of text, so that float32's 0.9 is 0.9.
        own_discount = float(str(np.asarray(world.dynamics.discount)))
        self.spec = msgspec.structs.replace(
            spec,
            domain=self._pinned_domain(world),
            options=[self._pinned_options(table) for table in spec.options],
            discount=own_discount if spec.discount is None else spec.discount,
        )

    def world(self, swept: Table) -> Domain:
        """The domain with one value for each of its swept parameters."""
        if (key := identity(swept)) not in self._worlds:
            with naming("[domain]"):
                self._worlds[key] = reader_of(self._source)(**arguments(self._table | swept))
        return self._worlds[key]

    def _pinned_domain(self, world: Domain) -> Table:
        if self._source in BUILT_IN:
            return self._table
        if isinstance(self._source, Path) and is_map(self._source):
            with warnings.catch_warnings(action="ignore"):  # building the world gave them
                parsed = parse_map(self._source, self._table["format"])
            self.map_text = parsed.text
            arrays = _meaning(parsed, self._table["moves"])
        else:
            mdp = world.dynamics
            noise = [] if mdp.reward_noise is None else [mdp.reward_noise]
            arrays = [*(getattr(mdp, name) for name in _MDP_FIELDS), *noise]
        return self._table | {"sha256": _checksum(arrays)}

    def _pinned_options(self, table: Table) -> Table:
        if "parts" in table:
            return table | {"parts": [self._pinned_options(part) for part in table["parts"]]}
        if "file" not in table:
            return table
        options = self.options[table["file"]] = OptionSet.load(self._base / table["file"])
        return table | {"sha256": _checksum([options.menu, *tables(options), options.primitives])}


def _meaning(parsed: ParsedMap | ParsedGraph, moves: int) -> list[Any]:
    if isinstance(parsed, ParsedGraph):
        return [parsed.edges.indptr, parsed.edges.indices]
    # Release 0.1 read such maps as other worlds, so its results must not mix with these.
    mended = not np.isnan(parsed.rewards).all() or (parsed.format, moves) == ("movingai", 8)
    return [parsed.kinds, np.nan_to_num(parsed.rewards, nan=np.inf), *[[]] * mended]


def _checksum(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(np.shape(array)).encode())
        digest.update(np.asarray(array, "<f8").tobytes())
    return digest.hexdigest()
