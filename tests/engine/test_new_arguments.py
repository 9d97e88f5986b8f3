"""A built-in may gain an argument with a default, and stored folders stay what they were."""

import inspect
import shutil

import pytest
import xarray as xr
from support import STORED

import jaxopts as jo
from jaxopts.sweeps.plan.experiment import Experiment
from jaxopts.sweeps.running.runner import open_sweep
from jaxopts.sweeps.spec.names import AGENTS, DOMAINS, METHODS, RECORDERS
from jaxopts.sweeps.spec.reading import read_spec
from jaxopts.sweeps.spec.tables import read_call


def extended(function):
    """The function as a later release might have it, with the argument `later`."""

    def newer(*arguments, later=3, **keywords):
        return function(*arguments, **keywords)

    signature = inspect.signature(function)
    added = inspect.Parameter("later", inspect.Parameter.KEYWORD_ONLY, default=3)
    newer.__signature__ = signature.replace(parameters=[*signature.parameters.values(), added])
    if hasattr(function, "traits"):
        newer.traits = function.traits
    return newer


def extend_all(monkeypatch):
    for registry in (AGENTS, METHODS, DOMAINS, RECORDERS):
        for name, function in registry.items():
            monkeypatch.setitem(registry, name, extended(function))
    monkeypatch.setattr(jo.domains, "read_map", extended(jo.domains.read_map))


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_a_stored_folder_keeps_its_runs_and_its_facts(version, monkeypatch):
    before = jo.sweeps.load(STORED / version / "results")
    extend_all(monkeypatch)
    after = jo.sweeps.load(STORED / version / "results")
    added = ["domain.later", "agent.later"]
    assert all((after[name] == 3).all() for name in added)
    xr.testing.assert_equal(after.drop_vars([n for n in after.coords if "later" in n]), before)


def test_its_spec_has_nothing_left_to_do_unless_it_sets_the_argument(tmp_path, monkeypatch):
    shutil.copytree(STORED / "version-1", tmp_path, dirs_exist_ok=True)
    extend_all(monkeypatch)
    spec = tmp_path / "sweep.toml"
    text = spec.read_text()
    assert not open_sweep(spec, tmp_path / "results").todo.any()
    for table in ("[agent]", "[domain]"):
        spec.write_text(text.replace(table, f"{table}\nlater = 4"))
        with pytest.raises(ValueError, match="different experiment"):
            open_sweep(spec, tmp_path / "results")


def test_a_folder_of_version_2_still_finds_the_fingerprints_of_a_users_method(monkeypatch):
    extend_all(monkeypatch)
    record = next((STORED / "version-2" / "results").glob("spec-*.json"))
    stored = Experiment.from_json(record.read_text(), record)
    domains = read_spec(STORED / "version-2" / "sweep.toml").domain[0].expanded()
    assert {domain.identity for domain in domains} == stored.worlds.keys()
    own = [config for config in stored.configs if config.own_calls]
    assert own and all(c.key_of(c.options.parts[0]) in stored.fingerprints for c in own)


def test_shards_still_know_their_recorder(monkeypatch):
    extend_all(monkeypatch)
    usual, other = (read_call({"name": "episodes"} | t, RECORDERS, "") for t in ({}, {"later": 4}))
    count = float(jo.records.Episodes().count)
    assert usual.identity == f'["episodes", {{"count": {count}}}]' != other.identity
