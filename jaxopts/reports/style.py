"""The look that all figures share, and saving them."""

import io
import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from jaxopts.core.files import write_atomically

# Okabe and Ito's palette, which colour-blind readers can tell apart, less its faint yellow.
_COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#D55E00", "#0072B2", "#CC79A7")
_DASHES = ("-", "--", ":", "-.")

BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
BARS: dict[str, Any] = {"marker": "o", "markersize": 3.5, "capsize": 2, "elinewidth": 0.8}
NUMBERS = FuncFormatter(lambda value, _: number(float(value)).replace("-", "−"))

_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.4,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a $ in a user's label is a dollar
    "text.usetex": False,
}


def styled() -> Any:
    """A context in which to draw and save figures."""
    return mpl.rc_context(_SETTINGS)


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of a plot's index-th line."""
    laps, colour = divmod(index, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[laps % len(_DASHES)]}


def logarithmic(axes: Axes, name: str, low: float, high: float) -> None:
    """Makes the axis "x" or "y" logarithmic, with plain labels: its own would need math text."""
    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter(NUMBERS)
    axis.set_minor_locator(NullLocator())


def wrapped(label: str, width: int = 36) -> str:
    """A label in at most three short lines."""
    return textwrap.fill(label, width, max_lines=3, placeholder="…", break_on_hyphens=False)


def number(value: Any) -> str:
    """A value as a table shows it to a reader."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def save(figure: Figure, *paths: Path) -> None:
    """Saves a figure in the format of each path's suffix."""
    for text in figure.findobj(Text):  # a file's name need not be valid Unicode, but a label must
        text.set_text(text.get_text().encode(errors="replace").decode())
    for path in paths:
        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(content, format=path.suffix[1:].lower() or "png")
        write_atomically(path, content.getvalue())
        figure.set_layout_engine("none")  # the other formats keep this layout
