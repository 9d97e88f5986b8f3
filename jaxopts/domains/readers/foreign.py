"""Names the formats that jaxopts doesn't read, so that an error can say what a file is."""

import re
from pathlib import Path

_ARRAYS = "save its transitions and rewards with numpy.savez"
_GRAPH = "save it as GraphML or as an edge list"

_SIGNS = {
    rb"\A\x93NUMPY": ("one NumPy array (.npy)", _ARRAYS),
    rb"\AMATLAB 7\.3": ("a MATLAB file of version 7.3", "save it again with -v7"),
    rb"\AMATLAB 5": ("a MATLAB file", "its name must end in .mat"),
    rb"\A\x89HDF": ("an HDF5 or NetCDF file", _ARRAYS),
    rb"\A\x80[\x02-\x05]": ("a pickle", _ARRAYS),
    rb"\A(\x89PNG|\xff\xd8\xff|GIF8[79]a|P[1-6]\s+(#.*\s+)*\d+\s+\d+\s)": (
        "an image",
        "save its cells as 0s and 1s",
    ),
    rb"\A%PDF": ("a PDF document", "give a map or arrays"),
    rb"\A(\x1f\x8b|BZh\d1AY|\xfd7zXZ)": ("a compressed file", "unpack it first"),
    rb"(?s)\A(PK\x03\x04.*(xl/work|Content_Types|opendocument)|\xd0\xcf\x11\xe0)": (
        "a spreadsheet or another office document",
        "save it as CSV",
    ),
    rb"\APK\x03\x04": ("a zip archive", "unpack it, or if it holds arrays, end its name in .npz"),
    rb"(?im)^\s*(discount|values|states|actions|observations)\s*:": (
        "in Cassandra's MDP or POMDP format",
        _ARRAYS,
    ),
    rb"(?m)^\s*(mdp|dtmc|ctmc|pomdp|endmodule)\s*$": ("a PRISM model", _ARRAYS),
    rb"(?m)^@type:": ("a Storm model (.drn)", _ARRAYS),
    rb"(?m)^\s*(domain|non-fluents|instance)\s+[\w-]+\s*\{": ("an RDDL model", _ARRAYS),
    rb"(?i)\(define\s*\((domain|problem)": ("a PDDL model", _ARRAYS),
    rb"(?m)^\s*(strict\s+)?(di)?graph\b[^\n]*\{": ("a Graphviz graph", _GRAPH),
    rb"(?m)^p (sp|edge) \d+ \d+": ("a DIMACS graph", _GRAPH),
    rb"\Aversion \d(\.\d)?\s+\d+\s+\S+\.map": (
        "a MovingAI scenario",
        "give the .map that it names",
    ),
    rb"\A\s*(\{\s*\"|\[\s*[\[{\"])": (
        "JSON",
        "write a map as plain rows, and arrays as an .npz file",
    ),
    rb"(?im)^\s*\[domain\]": ("a sweep's spec", "give it to jaxopts run"),
}


def refuse_foreign(path: Path, expected: str = "") -> None:
    """Raises if a file begins like one of a known format other than the `expected` one."""
    with path.open("rb") as file:
        head = file.read(2**14).removeprefix(b"\xef\xbb\xbf")
    for sign, (kind, advice) in _SIGNS.items():
        if re.search(sign, head):
            if kind == expected:
                return
            raise ValueError(f"{path} is {kind}, which jaxopts can't read; {advice}")
