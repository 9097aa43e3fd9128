"""The style of every plot. Figures are created without pyplot, so no window opens."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal, Stroke
from matplotlib.rcsetup import cycler

from wavelocus.report.summary import VERDICTS, escape_control_characters
from wavelocus.schema import Array

TEXT_COLOUR, GREY, LIGHT_GREY = "#17212e", "#5d6b7c", "#d8dee6"
BLUE, RED, GREEN, AMBER = "#2563a8", "#d1361f", "#1d7a53", "#b97a0a"
SERIES_COLOURS = (BLUE, RED, GREEN, AMBER, "#7a4fa3", "#1596a8", "#b5487f", GREY)
VERDICT_COLOURS = {True: RED, False: GREEN, None: AMBER}
COLOUR_LEVELS = 64
"""More levels are not distinguishable, and enlarge the PNG files."""
BLUES = ["#f6f8fb", "#cfe2f0", "#86b8dc", "#3d82bb", "#1c4c88", "#0c1f45"]
BLUE_COLOURMAP = LinearSegmentedColormap.from_list("blue", BLUES, COLOUR_LEVELS)
GREY_COLOURMAP = LinearSegmentedColormap.from_list("grey", ["#f6f8fb", "#a9b3c0"], COLOUR_LEVELS)
WHITE_OUTLINE = [Stroke(linewidth=2.6, foreground="white"), Normal()]
WIDTH_IN, DPI = 10.0, 160

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "figure.dpi": DPI,
    "text.color": TEXT_COLOUR,
    "text.parse_math": True,
    "text.usetex": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=SERIES_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "grid.color": LIGHT_GREY,
    "grid.linewidth": 0.5,
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


@contextmanager
def create_figure(height_in: float) -> Iterator[Figure]:
    """Yield a figure of the page's width. ``STYLE`` applies only to what is drawn inside the ``with`` block."""
    with mpl.rc_context(STYLE):
        yield Figure(figsize=(WIDTH_IN, height_in), layout="constrained")


def escape_label(text: str, max_length: int = 40) -> str:
    """Shorten user input to ``max_length``, and escape its control characters and mathtext delimiters."""
    text = escape_control_characters(text)
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return text.replace("$", r"\$")


def draw_damage_indices(axes: Axes, x: Array, indices: Array, verdicts: Sequence[bool | None]) -> None:
    """Draw the finite ``indices`` as dots in their verdicts' colours, and add the figure's legend."""
    size = 18 if len(x) < 300 else 5
    for verdict, colour in VERDICT_COLOURS.items():
        if (mask := np.isfinite(indices) & [other is verdict for other in verdicts]).any():
            axes.scatter(x[mask], indices[mask], size, colour, label=VERDICTS[verdict], lw=0, zorder=3, clip_on=False)
    axes.set_ylabel("Damage index")
    axes.grid(axis="y")
    axes.figure.legend(loc="outside upper right", ncols=4)


def encode_png(figure: Figure) -> bytes:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream := io.BytesIO(), format="png", dpi=DPI, facecolor="white")
    return stream.getvalue()
