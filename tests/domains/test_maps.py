import chex
import numpy as np
import pandas as pd
import pytest
from support import KEY, write

import jaxopts as jo
from jaxopts.domains import read_map

MARKED = {
    "plain": "#####\n#S.G#\n#.#.#\n#####\n",
    "spaces": "#####\n#s g#\n# # #\n#####",
    "barl": "# # # # #\n# S . G #\n# . # . #\n# # # # #\n",
    "simple-rl": "wwwww\nwa-gw\nw-w-w\nwwwww",
    "machado": "4,5\nXXXXX\nXS.GX\nX.X.X\nXXXXX\n",
}
UNMARKED = {
    "movingai": "type octile\nheight 4\nwidth 5\nmap\n@@@@@\nOS.GT\n@.W.@\n@@@@@\n",
    "matrix": "1 1 1 1 1\n1 0 0 0 1\n1 0 1 0 1\n1 1 1 1 1\n",
    "header": "4 5\n1 1 1 1 1\n1 0 0 0 1\n1 0 1 0 1\n1 1 1 1 1\n",
}
CELLS = [[1, 1], [1, 2], [1, 3], [2, 1], [2, 3]]
RETYPINGS = [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r"),
    lambda text: text.replace("\n", "  \n") + "  ",
    lambda text: text.replace("\n", " \t\n", 2),
    lambda text: "\n" + text.replace("\n", "\n\n") + "\n \n",
    lambda text: "  " + text.replace("\n", "\n  "),
    str.upper,
    str.lower,
]


def read(tmp_path, text, **arguments):
    return read_map(write(tmp_path / "office.txt", text), **arguments)


@pytest.mark.parametrize("retype", RETYPINGS)
@pytest.mark.parametrize("name", MARKED | UNMARKED)
def test_every_format_reads_the_same_however_it_was_saved(tmp_path, name, retype):
    world = read(tmp_path, retype((MARKED | UNMARKED)[name]))
    assert world.cells.tolist() == CELLS and world.shape == (4, 5)
    assert world.goals.tolist() == ([2] if name in MARKED else [0, 1, 2, 3, 4])
    assert np.count_nonzero(world.dynamics.start) == (1 if name in MARKED else 5)


@pytest.mark.parametrize("name", ["matrix", "header"])
@pytest.mark.parametrize("separator", [",", ";", "\t", ", ", "  "])
def test_a_matrix_takes_a_spreadsheets_separators(tmp_path, name, separator):
    text = UNMARKED[name].replace("4 5", "4 5   ").replace(" ", separator) + separator * 4
    assert read(tmp_path, text).cells.tolist() == CELLS


def test_a_matrix_as_numpy_saves_it(tmp_path):
    np.savetxt(tmp_path / "m.txt", [[0, 1], [0, 0]])
    assert read_map(tmp_path / "m.txt").cells.tolist() == [[0, 0], [1, 0], [1, 1]]


def test_spaces_at_the_edge_of_a_map_without_a_border_are_cells(tmp_path):
    assert read(tmp_path, "s##\n   \n#g ").num_states == 6


@pytest.mark.parametrize(
    ("text", "shape", "states"),
    [
        ("    #####\n    S   #\n    #   G\n    #####", (4, 5), 8),
        ("#S  #\n## ##\n     \n## ##\n#  G#\n", (5, 5), 13),
        ("####\n#S #\n####\n\xa0\n    ", (3, 4), 2),
        (". . . .\nS -100 -100 G", (2, 4), 8),
        ("# 2 3\n0 0 1\n0 1 1", (2, 3), 3),
        ("001\n011", (2, 3), 3),
    ],
)
def test_margins_blank_rows_and_headers(tmp_path, text, shape, states):
    world = read(tmp_path, text)
    assert (world.shape, world.num_states) == (shape, states)


def test_a_two_by_three_map_is_numbered_row_by_row(tmp_path):
    assert read(tmp_path, "...\n...").state_at(1, 0) == 3


def test_lava_pays_on_entry(tmp_path):
    mdp = read(tmp_path, "alg", success=1, goal_reward=10, lava_reward=-2.5).task(discount=1)
    assert jo.solve(mdp).values.tolist() == [7.5, 10, 0]
    assert mdp.rewards[1, 0, 0] == -1  # a bump enters nothing


def test_a_number_is_added_to_every_step_that_ends_in_its_cell(tmp_path):
    mdp = read(tmp_path, "S -10 G", success=1, goal_reward=0).task(discount=1)
    assert jo.solve(mdp).values[0] == mdp.rewards[1, 0, 0] == -11


@pytest.mark.parametrize(
    ("header", "steps"), [("type octile\nheight 2\nwidth 2\nmap\n", 2), ("", 1)]
)
def test_only_movingai_maps_forbid_cutting_a_corner(tmp_path, header, steps):
    text = header + ".@\n..".replace("@", "@" if header else "#")
    world = read(tmp_path, text, moves=8, success=1, goal_reward=-1)
    assert jo.solve(world.task(2, discount=1)).values[0] == -steps


def test_frozen_lakes_rows_give_gymnasiums_values(tmp_path):
    rules = {"success": 1 / 3, "slip": "sideways", "step_reward": 0, "goal_reward": 1}
    mdp = read(tmp_path, "SFFF\nFHFH\nFFFH\nHFFG\n", **rules).task(discount=0.99)
    assert jo.solve(mdp).values[0] == pytest.approx(0.542026, abs=1e-5)


@pytest.mark.parametrize("trimmed", [False, True])
def test_a_dungeon_of_tabs_has_walls_where_its_cells_are_empty(tmp_path, trimmed):
    text = "\t\t\t\t\n\tS\tDL\tG\t\n\tF\t\tSU\t\n\t\t\t\t\n"
    world = read(tmp_path, text.replace("SU\t", "SU") if trimmed else text)
    assert world.cells.tolist() == CELLS and world.shape == (4, 5)


@pytest.mark.parametrize("title", ["My maze\n", "Maze 1,,,,\nsecond floor\n", "a,b,c,d,e\n"])
def test_a_title_above_a_matrix_is_skipped(tmp_path, title):
    assert read(tmp_path, title + UNMARKED["matrix"].replace(" ", ",")).cells.tolist() == CELLS


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(("separator", "names"), [(",", None), ("\t", None), (";", [*"abcde"])])
def test_a_matrix_as_pandas_saves_it(tmp_path, index, separator, names):
    table = pd.DataFrame([row.split() for row in UNMARKED["matrix"].splitlines()], columns=names)
    assert read(tmp_path, table.to_csv(index=index, sep=separator)).cells.tolist() == CELLS


@pytest.mark.parametrize(
    ("text", "doubt", "states"),
    [("0,1\n0,0\n1,0\n", "header that pandas writes", 4), ("0 1 1\n1 0 0\n1 0 0", "adjacency", 5)],
)
def test_a_matrix_with_two_meanings_needs_its_format(tmp_path, text, doubt, states):
    with pytest.raises(ValueError, match=doubt):
        read(tmp_path, text)
    assert read(tmp_path, text, format="matrix").num_states == states


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"# a maze\ndiscount: 0.95\nvalues: reward\nstates: 3\n", "Cassandra"),
        (b"mdp\nmodule m\nendmodule", "PRISM"),
        (b"\x93NUMPY\x01\x00", "NumPy array"),
        (b"\x89PNG\r\n", "an image"),
        (b'{"states": 3}', "JSON"),
        (b"digraph g {\na -> b\n}", "Graphviz"),
    ],
)
def test_another_known_format_is_named(tmp_path, content, kind):
    (tmp_path / "m.mdp").write_bytes(content)
    with pytest.raises(ValueError, match=f"m.mdp is .*{kind}"):
        read_map(tmp_path / "m.mdp")


def test_several_marked_goals_make_one_task_and_one_each(tmp_path):
    world = read(tmp_path, "g-a-g", success=1, goal_reward=0)
    assert world.goals.tolist() == [0, 4]
    assert jo.solve(world.task(discount=1)).values.tolist() == [0, 0, -1, 0, 0]


@pytest.mark.parametrize(("moves", "turned"), [(4, [2, 3, 1, 0]), (8, [6, 7, 0, 1, 2, 3, 4, 5])])
@pytest.mark.parametrize("slip", ["others", "sideways"])
def test_rotating_a_map_rotates_its_values(tmp_path, moves, turned, slip):
    grid = np.array([list(row) for row in ("..#..", ".#..G", "...#.")])

    def q_map(grid):
        world = read(tmp_path, "\n".join(map("".join, grid)), moves=moves, slip=slip)
        picture = np.zeros((*grid.shape, moves))
        picture[tuple(world.cells.T)] = jo.solve(world.task()).q
        return picture

    np.testing.assert_allclose(q_map(np.rot90(grid))[..., turned], np.rot90(q_map(grid)), atol=1e-4)


@pytest.mark.parametrize("method", ["betweenness", "neighbour", "random", "small_world"])
def test_no_option_leads_between_disconnected_rooms(tmp_path, method):
    world = read(tmp_path, "...#...#.")
    options = getattr(jo.discovery, method)(KEY, world)
    room = np.array([0, 0, 0, 1, 1, 1, 2])
    assert options.initiation.any() and not options.initiation[:, 6].any()
    for option, start in np.argwhere(options.initiation):
        assert (room[options.termination[option] == 0] == room[start]).all()


def test_the_format_can_be_named_where_it_cannot_be_told(tmp_path):
    with pytest.raises(ValueError, match='name the format, "plain" or "barl"'):
        read(tmp_path, "S # G")
    chex.assert_equal(read(tmp_path, "S # G", format="BaRL").shape, (1, 3))
    chex.assert_equal(read(tmp_path, "S # G", format="plain").shape, (1, 5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("####\n\n#.#\n####", "line 3, column 4: row has 3 cells but the rows above have 4"),
        ("####\n#  #\n# #  \n####", "line 3, column 4: row has 3 cells"),
        ("####\n#.?#\n####", r"line 2, column 3: unknown character '\?'"),
        ("####\n#.X#\n####", "line 2, column 3: unknown character 'X'"),
        ("# # #\n# . #\n# ! #", "line 3, column 3: unknown character '!'"),
        ("w-w\nw#w", "line 2, column 2: unknown character '#'"),
        ("1,0,1\n1,2,0", "line 2, column 3: unknown character '2'"),
        ("1 1 1 1\n1 0 . 1\n1 0 0 1", r"line 2, column 5: unknown character '\.'"),
        ("  S #\n  ##G", "line 1, column 1: the spaces here in every row may or may not be"),
        ("1,0,1\n1,,0", "line 2, column [23]: unknown cell ''"),
        ("###\n###", "line 1, column 1 to line 2, column 3: .* no free cell"),
        ("\n\n", "line 1, column 1: the file is empty"),
        ("3,2\nX.\n..", "line 1, column 1: the header says 3 rows but 2 follow"),
        ("2,3\nX.\n..", "line 2, column 3: row has 2 cells but the header says 3"),
        ("S,0,G\n0,1,0\n0,0,0\n1,1,0", "line 1, column 1: unknown character 'S'"),
        ("0O10\n0110\n0000", "line 1, column 1: unknown cell '0O10'"),
        ("type hex\nheight 1\nwidth 1\nmap\n.", 'line 1: only .* of the type "octile"'),
        ("The office\n####\n#..#\n####", "line 1, column 1: .* if this line is a title"),
        ("type octile\nheight 1\n..", "line 3, column 1: a MovingAI map begins with"),
        ("type octile\nheight 99999\nwidth 99999\nmap\n..", "line 1: .* past the limit"),
        (("." * 3000 + "\n") * 1500, "line 1: a map of 1,500 × 3,000 cells is past the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_map_is_refused_with_its_line_and_column(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"office.txt, {message}"):
        read(tmp_path, text)


def test_a_map_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "m.txt").write_text("...", encoding="utf-16")
    with pytest.raises(ValueError, match="save the file as UTF-8"):
        read_map(tmp_path / "m.txt")


@pytest.mark.parametrize("discount", [None, 0.5, 0.999, 1])
def test_no_plan_jumps_into_a_hole(tmp_path, discount):
    task = read(tmp_path, "HS" + "F" * 200 + "G", success=1).task(discount=discount)
    left, right = jo.solve(task).q[1, 2:]
    assert left < right - 0.5 and task.terminates[1, 2, 2]


def test_an_undiscounted_fall_costs_ten_steps_for_each_state(tmp_path):
    task = read(tmp_path, "SFFF\nFHFH\nFFFH\nHFFG\n").task(discount=1)
    assert task.rewards.min() == pytest.approx(-161)
