import json
import os
import sys

import numpy as np
import pandas as pd
import pytest
import support
import xarray as xr
from support import cli, write
from typer.testing import CliRunner

import jaxopts as jo
from jaxopts.cli import app

OFFICE = "#######\n#S....#\n#.###.#\n#....G#\n#######\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("office.txt", OFFICE)
    write("bad.txt", OFFICE.replace("G#", "G"))
    np.savez("pair.npz", P=[[[0, 1]], [[0, 1]]], R=[1, 2], discount=0.5)


def invoke(command):
    output = support.invoke(*command.split())
    return json.loads(output) if "--json" in command else output


@pytest.mark.parametrize(
    ("arguments", "states", "value"),
    [
        ("office.txt --success 1 --discount 1", 12, 46),
        ("office.txt --success 1 --discount 1 --goal 1,3 --goal 3,5 --goal-reward 0", 12, -1),
        ("pair.npz", 2, 3.5),
        ("gym:Taxi-v4 --discount 0.99", 500, 6.327464),
        ("open-grid --rows 1 --cols 2 --success 1", 2, 51),
    ],
)
def test_solve(arguments, states, value):
    answer = invoke(f"solve {arguments} --json")
    assert answer["converged"] and answer["states"] == len(answer["values"]) == states
    assert answer["start_value"] == pytest.approx(value, abs=1e-6)


def test_solve_says_when_it_has_not_converged():
    with pytest.warns(UserWarning, match="not converged"):
        answer = invoke("solve pair.npz --discount 1 --max-iterations 50 --json")
    assert not answer["converged"] and answer["error_bound"] is None and answer["iterations"] == 50


def test_info():
    facts = invoke("info taxi --json")
    assert (facts["states"], facts["actions"], facts["directed"]) == (401, 6, True)
    assert "format             plain" in invoke("info office.txt")


def test_discovered_options_can_be_planned_with():
    found = invoke("discover office.txt --method Small_World --count 5 --out o.npz --json")
    assert found["options"] == jo.OptionSet.load("o.npz").num_options == 5
    plain, helped = (invoke(f"solve office.txt --json {flag}") for flag in ("", "--options o.npz"))
    assert helped["options"] == 5 and helped["values"] == pytest.approx(plain["values"])


@pytest.mark.parametrize("source", ["office.txt", "pair.npz", "hanoi", "gym:FrozenLake-v1"])
def test_every_kind_of_source_can_be_drawn(source, tmp_path):
    invoke(f"discover {source} --method betweenness+neighbour --count 9 --out o.npz --plot a.png")
    invoke(f"solve {source} --options o.npz --plot b.pdf")
    invoke(f"info {source} --plot c.svg")
    starts = [(tmp_path / name).read_bytes()[:4] for name in ("a.png", "b.pdf", "c.svg")]
    assert starts == [b"\x89PNG", b"%PDF", b"<?xm"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve office.txt --goal 2,3", "office.txt, line 3, column 4: .* is a wall"),
        ("solve bad.txt", "bad.txt, line 4, column 7"),
        ("solve office.txt --goal 9,9", "outside the 5 × 7 map"),
        ("solve office.txt --goal a", "must be ROW,COL"),
        ("solve pair.npz --goal 0,0", "--goal does not apply"),
        ("solve office.txt --discount 1.5", "discount must be between 0 and 1"),
        ("solve office.txt --plot nowhere/a.png", "a folder that exists"),
        ("solve office.txt --options pair.npz", "not an option set"),
        ("solve taxi --moves 8", "--moves does not apply to taxi"),
        ("info forrooms", 'did you mean "four-rooms"'),
        ("info gym:Blackjack-v1", "no transition table"),
        ("info gym:Nothing-v0", "gym:Nothing-v0"),
        ("discover office.txt --method betweenness --r 2", "--r does not apply"),
        ("discover office.txt --method random --set count=few", "count in random must be a whole"),
        ("discover office.txt --method random --out office.txt", "is the source"),
    ],
)
def test_bad_input_is_refused(command, message):
    with pytest.raises(ValueError, match=message):
        invoke(command)


@pytest.mark.usefixtures("in_process")
def test_planning_with_door_options_gives_the_known_values():
    known = {
        ("7,9", "primitives"): ([3, 9, 19, 29], 14, 0.083798),
        ("7,9", "doors"): ([53, 104], 2, 0.083468),
        ("9,9", "primitives"): ([5, 13, 20, 26], 16, 0.056287),
        ("9,9", "both"): ([5, 13, 53, 104], 4, 0.056287),
    }
    assert "0.083468" in invoke("reproduce option-planning --out study")
    table = pd.read_csv("study/table.csv").set_index(["goal", "options", "metric"])["mean"]
    maps = xr.load_dataset("study/values.nc").set_index(case=["goal", "options"]).value
    for case, (counts, sweeps, corner) in known.items():
        assert (maps.sel(case=case) > 0).sum("state")[1 : 1 + len(counts)].values.tolist() == counts
        assert table[*case, "sweeps_to_reach_all"] == sweeps
        assert table[*case, "corner_value"] == pytest.approx(corner, abs=5e-7)


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("gymnasium", "info gym:Taxi-v4", "gym"),
        ("distributed", "run s.toml --scheduler 127.0.0.1:1", "cluster"),
    ],
)
def test_a_missing_extra_names_its_install_command(module, command, extra, monkeypatch):
    write("s.toml", 'steps = 1\n[domain]\nmap = "office.txt"')
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf'-m pip install "jaxopts\[{extra}\]"'):
        invoke(command)


def test_json_is_strict_even_where_values_overflow():
    with pytest.warns(UserWarning, match="the values overflow"):
        line = f"solve office.txt --step-reward={np.finfo(float).min} --json --plot values.png"
        output = CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout
    assert None in json.loads(output, parse_constant=pytest.fail)["values"]


def test_a_count_may_be_typed_with_an_exponent():
    assert invoke("discover office.txt --method random --count 1e1 --json")["options"] == 10
    assert invoke("discover office.txt --method random --set count=1e1 --json")["options"] == 10


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_on_an_ascii_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    name = write(os.fsdecode(b"b\xfcro.txt"), OFFICE)
    for arguments in (["solve", name, "--plot", "values.png"], ["solve", "--help"]):
        assert (result := cli(*arguments)).returncode == 0, result.stderr
