"""Families of tasks: the built-in worlds, and readers and constructors for your own."""

from jaxopts.domains.continuous import from_continuous, grid_action, grid_weights
from jaxopts.domains.graphs import from_graph
from jaxopts.domains.grids import four_rooms, open_grid
from jaxopts.domains.hanoi import hanoi
from jaxopts.domains.labelled import from_function
from jaxopts.domains.lifelong_rooms import lifelong_rooms
from jaxopts.domains.mountain_car import mountain_car
from jaxopts.domains.readers.arrays import read_npz
from jaxopts.domains.readers.text_files import read_map
from jaxopts.domains.rooms import rooms
from jaxopts.domains.taxi import taxi

__all__ = [
    "four_rooms",
    "from_continuous",
    "from_function",
    "from_graph",
    "grid_action",
    "grid_weights",
    "hanoi",
    "lifelong_rooms",
    "mountain_car",
    "open_grid",
    "read_map",
    "read_npz",
    "rooms",
    "taxi",
]
