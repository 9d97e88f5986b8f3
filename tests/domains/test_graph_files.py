import json

import networkx as nx
import numpy as np
import pytest
from scipy.io import mmwrite
from support import write
from typer.testing import CliRunner

import jaxopts as jo
from jaxopts.cli import app
from jaxopts.domains import from_graph, read_map
from jaxopts.sweeps.plan.inputs import open_world, pin_of
from jaxopts.sweeps.spec.names import DOMAINS
from jaxopts.sweeps.spec.tables import read_call

GRAPH = nx.lollipop_graph(4, 3)
nx.set_edge_attributes(GRAPH, {(u, v): (u + 3 * v) % 7 / 2 for u, v in GRAPH.edges}, "weight")


def read(tmp_path, text, name="g.txt", **arguments):
    return read_map(write(tmp_path / name, text.replace(" / ", "\n")), **arguments)


def arcs(world):
    """The reward of each move, by its two nodes."""
    mdp, labels = world.dynamics, world.labels
    ends, rewards = np.asarray(mdp.successors), np.asarray(mdp.rewards)
    return {
        (labels[s], labels[ends[s, a, 0]]): rewards[s, a, 0]
        for s, a in np.argwhere(np.asarray(mdp.available))
        if ends[s, a, 0] != s
    }


def as_table(graph, path, **arguments):
    nx.to_pandas_edgelist(graph).assign(kind="a door").to_csv(path, **arguments)


WRITERS = {
    "edges": nx.write_edgelist,
    "txt": nx.write_weighted_edgelist,
    "csv": as_table,
    "tsv": lambda graph, path: as_table(graph, path, sep="\t", index=False),
    "dat": lambda graph, path: as_table(graph, path, sep=";", decimal=","),
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "net": nx.write_pajek,
}


@pytest.mark.parametrize("retype", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")])
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_has_the_edges_and_weights_that_were_written(tmp_path, suffix, retype):
    WRITERS[suffix](GRAPH, path := tmp_path / f"g.{suffix}")
    expected = {(u, v): -weight for u, v, weight in GRAPH.to_directed().edges(data="weight")}
    for name in (path.name, "no-suffix"):
        world = read(tmp_path, retype(path.read_text("utf-8-sig")), name, cost="Weight")
        assert arcs(world) == expected and world.labels == tuple(GRAPH)
        WRITERS[suffix](GRAPH, path)


def test_adjacency_lists_and_matrices(tmp_path):
    nx.write_adjlist(GRAPH, tmp_path / "list.txt")
    nx.to_pandas_adjacency(GRAPH, weight=None).to_csv(tmp_path / "matrix.csv")
    np.savetxt(tmp_path / "floats.edges", GRAPH.edges)
    for name, format in [("list.txt", "auto"), ("matrix.csv", "adjacency"), ("floats.edges", "")]:
        assert arcs(read_map(tmp_path / name, format)).keys() == set(GRAPH.to_directed().edges)
    mmwrite(tmp_path / "m.mtx", nx.to_scipy_sparse_array(nx.cycle_graph(3, nx.DiGraph)))
    assert arcs(read_map(tmp_path / "m.mtx")).keys() == {(1, 2), (2, 3), (3, 1)}


@pytest.mark.parametrize("name", ["g.txt", "g.edges"])
@pytest.mark.parametrize(
    ("text", "states", "moves"),
    [
        ("(0, 0) (0, 1) {} / (0, 0) (0, -1) {}", 3, 4),
        ("(0, 0) (0, 1) / (0, 0) (0, -1)", 3, 4),
        ("(0, 0),(0, 1),2.5 / (0, 0),(0, -1),1", 3, 4),
        ('"New York" Boston / "New Haven" Boston / Boston Albany', 4, 6),
        ('source,target / "Paris, TX",Dallas / "Paris, FR",Lyon / Lyon,Dallas', 4, 6),
        ("Paris (TX),Dallas / Paris (FR),Lyon / Lyon,Dallas", 4, 6),
        ("# Directed graph (each pair once) / # FromNodeId\tToNodeId / 0\t1 / 1\t2 / 2\t0", 3, 3),
        ("# Undirected graph: g.txt / 0 1 / 1 2 / 2 0", 3, 6),
        ("% asym positive / % 3 3 3 / 1 2\t1 999 / 2 3\t1 999 / 3 1\t1 999", 3, 3),
        ("Source,Target,Type / a,b,Directed / b,c,Directed / c,a,Directed", 3, 3),
        ("Id;Start;End;Source;Target;Type / 0;1;2;a;b;Directed / 1;1;2;b;c;Undirected", 3, 3),
        ("% bip / 1 1 / 1 2 / 2 2", 4, 6),
        ("%%MatrixMarket matrix coordinate pattern symmetric / 5 5 2 / 2 1 / 3 2", 5, 4),
        ("%MatrixMarket matrix coordinate pattern general / 2 3 2 / 1 1 / 2 3", 5, 4),
        ('a "#b" / "#b" c / c d', 4, 6),
        ("1e3 1000 / 1000 7", 3, 4),
        ("1.0,2.0,0.5 / 2.0,3.0,1.0", 3, 4),
        ("007 7 / 7 8", 3, 4),
        ("caf\xe9 bar / cafe\u0301 inn", 3, 4),
        ("target,source / a,b / b,c", 3, 4),
        ("source,target, / a,b, / b,c,", 3, 4),
        ("source,target / 0,1", 2, 2),
        ("u v 3 / v w 2", 3, 4),
        ("id1,id2 / 0,1 / 1,2 / 2,3", 4, 6),
        ("edge_id,from_node,to_node,km / 10,1,2,3.5 / 11,2,3,4.5", 3, 4),
        ("source,target / #python,jax / # a comment / foo,bar", 4, 4),
        ("source,target / A,Gate 1 # east / A,Gate 1 # west", 3, 4),
        ("source,target,directed / a,b,True / b,c,False", 3, 3),
        ("# Directed Node Graph / 0 1 / 1 2 / 2 0", 3, 3),
        ("# Directed: yes / 0 1 / 1 2 / 2 0", 3, 3),
        ("# Directed: no / 0 1 / 1 2 / 2 0", 3, 6),
        ("# Amazon / # directed, unweighted / 0 1 / 1 2 / 2 0", 3, 3),
        ("0 1 2.5 / 1 2 3.5 / 2 0 4.5", 3, 6),
        ("city,other,km / a,b,3 / b,c,2", 3, 4),
        ("Roads from here to there / sep=; / u;v / 0;1 / 1;2", 3, 4),
        ("My graph / 0 1 # a door / #1 5 / 1 2", 3, 4),
        ('*Vertices 4 / 1 "a b" / 2 "a b" / *Arcs / 1 2 / *Edges / 2 3 0.5', 4, 3),
        ("% a comment / *vertices 3 / *Arcslist / 1 2 3", 3, 2),
        ("*Vertices 2 / *Matrix / 0 1.5 / 0 0", 2, 1),
        (
            "graph / [ directed 1 node [ id 0 ] node [ id 1 ]"
            + " edge [ source 0 target 1 ]" * 2
            + " ]",
            2,
            1,
        ),
    ],
)
def test_a_file_has_the_states_and_moves_that_it_lists(tmp_path, name, text, states, moves):
    world = read(tmp_path, text, name)
    assert (world.num_states, len(arcs(world))) == (states, moves)


NESTED = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph edgedefault="undirected">
<node id="a"/><node id="b"><graph><node id="c"/></graph></node><edge source="a" target="b"/>
</graph></graphml>"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a #b / #b c / c d", 'line 2 may be a comment or an edge of the node "#b"'),
        ("1,2 / #REF!,3 / 2,3", "line 2 may be a comment"),
        ("5 5 2 / 2 1 7 / 3 2 7", "line 1 may be an edge or the numbers of nodes and edges"),
        ("5 5 2 / 2 1 / 3 2", "line 1 may be an edge or the numbers"),
        ("3 2 / 0 1 / 1 2", "line 1 may be an edge or the numbers"),
        ("parent,child / ann,bob / bob,cy / zed,yan", "line 1 may be an edge or a heading"),
        ("0,1 / 1,2 / 2,3", "line 1 may be an edge or the heading that pandas"),
        ("source_type,source_id,target_type,target_id / gene,1,drug,2", "any two of the columns"),
        ("id,start_time,end_time,start_station,end_station / 1,8,9,A,B", "any two of the columns"),
        ("edge_id,a,b,length / 10,1,2,3.5 / 11,2,3,4.5", "any two of the columns"),
        ("year,winner,loser,score / 2001,A,B,3 / 2002,B,C,4", "any two of the columns"),
        ("A,Gate 1 # east / A,Gate 1 # west", "line 1: the # may begin a comment"),
        ("# Made from a directed graph / 0 1 / 1 2", "whether the edges lead one way"),
        ("1 -- 2 / 2 -- 3", 'line 1: "--" may be a node\'s name or hold punctuation'),
        ("a: b / b: c", 'line 1: "a:" may be'),
        ("#x.py / # GMT today / New York Boston / Boston", 'line 3: "York" .* part of a name'),
        ("Figure 2 / 1 2 / 2 3", "line 1 may be an edge or a title"),
        ("New York Boston / Boston Albany", "line 1: .* part of a node's name"),
        ("0 1 2 / 1 2 3 4 / 2 3", '"edges" if a line is one edge, or "adjlist"'),
        ("source,target / Paris, TX,Dallas", "line 2 has 3 fields but the heading has 2"),
        ('a,b / b,"c / c,d', "line 2: a quote is not closed"),
        ("a,b / b, / b,c", "line 2: an edge needs two nodes"),
        ("Source,Target,Type / a,b,Directed / b,c,Directd", 'line 3: "Directd" is not Directed'),
        ("# nothing", "no edge"),
        (NESTED, "one inside a node"),
        (NESTED[:-9], 'can\'t be read in the format "graphml"'),
        ("*Vertices 2 / *Edges / 1 3", 'line 3: "3" is not a vertex'),
        ("*Vertices 9999999999", "past the limit"),
        ("%%MatrixMarket matrix coordinate real general / 999999999 999999999 1", "past the limit"),
    ],
)
def test_a_doubtful_or_damaged_file_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"g.edges.*{message}"):
        read(tmp_path, text, "g.edges")


def test_a_named_format_settles_the_direction_and_the_first_line(tmp_path):
    assert [*arcs(read(tmp_path, "target,source / a,b", format="directed-edges"))] == [("b", "a")]
    assert len(arcs(read(tmp_path, "% asym / 1 2", format="undirected-edges"))) == 2
    assert read(tmp_path, "3 2 / 0 1 / 1 2", format="edges").num_states == 4


def test_the_default_plan_takes_the_cheapest_way_past_a_dead_end():
    roads = nx.DiGraph()
    roads.add_weighted_edges_from([(0, 1, 10), (1, 0, 10), (1, 2, 300), (2, 3, 200), (1, 4, 1)])
    plan = jo.solve(from_graph(roads, cost="weight", goals=[3], success=1, goal_reward=0).task())
    assert plan.values[:3].tolist() == [-510, -500, -200] and plan.policy[1] == 1


def test_values_are_dijkstras_distances():
    graph = nx.MultiDiGraph(GRAPH)
    graph.add_weighted_edges_from([(0, 6, 50), (5, 6, 99), (0, 1, 0)])
    world = from_graph(graph, cost="weight", success=1, goal_reward=10)
    distances = nx.shortest_path_length(graph, target=6, weight="weight")
    values = jo.solve(world.task(6, discount=1)).values
    np.testing.assert_allclose(values[:6], [10 - distances[node] for node in range(6)])


@pytest.mark.parametrize(
    ("data", "message"),
    [({"km": 1}, "no attribute \"weight\" .* it has 'km'"), ({"weight": -1}, "from 0 up, not -1")],
)
def test_a_bad_cost_is_refused_with_its_edge(data, message):
    with pytest.raises(ValueError, match=f"the edge from 'a' to 'b'.*{message}"):
        from_graph(nx.Graph([("a", "b", data)]), cost="weight")


def test_commands_and_specs_take_the_cost(tmp_path):
    path = write(tmp_path / "g.csv", "source,target,Road_km\na,b,2\nb,c,3\na,c,9\n")
    flags = ["--cost", "Road_km", "--success", "1", "--goal-reward", "0", "--discount", "1"]
    result = CliRunner().invoke(app, ["solve", str(path), *flags, "--json"])
    assert json.loads(result.stdout)["values"] == [-5, -3, 0]

    def checksum(**arguments):
        call = read_call({"map": path.name, **arguments}, DOMAINS, "[domain]")
        return pin_of(call, open_world(call, tmp_path), tmp_path)[0]

    before = checksum(), checksum(cost="Road_km")
    write(path, path.read_text().replace("9", "4"))
    assert checksum() == before[0] and checksum(cost="Road_km") not in before
