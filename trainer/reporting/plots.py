"""Plot styles, axes formatting and PNG rendering that both reports share."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# The Okabe-Ito palette, which is distinguishable with color vision deficiency.
BLUE = "#0072b2"
SKY_BLUE = "#56b4e9"
RED = "#d55e00"
ORANGE = "#e69f00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
BLACK = "#000000"
DARK_GRAY = "#444444"
GRAY = "#999999"
LIGHT_GRAY = "#bbbbbb"

FIGURE_WIDTH_INCHES = 11
FIGURE_HEIGHT_INCHES = 4.6
FIGURE_DPI = 110
GRID_ALPHA = 0.25

Plotter = Callable[[Figure], None]


class CurveStyle(NamedTuple):
    """The appearance of one policy's curve."""

    color: str
    marker: str
    linestyle: str
    zorder: int = 2


LEARNED_STYLE = CurveStyle(BLUE, "o", "-")
LEARNED_VARIANT_STYLE = CurveStyle(SKY_BLUE, "o", "--")
FIXED_STYLE = CurveStyle(RED, "s", "-")
RANDOM_STYLE = CurveStyle(GRAY, "x", "-")
ORACLE_STYLE = CurveStyle(BLACK, "*", ":")


def render_png(plotter: Plotter) -> bytes:
    """Call `plotter` on a new figure, and return that figure as a PNG file."""
    file = io.BytesIO()
    # Math parsing is off because camera and class names may contain "$".
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(FIGURE_WIDTH_INCHES, FIGURE_HEIGHT_INCHES), layout="constrained")
        plotter(figure)
        figure.savefig(file, format="png", dpi=FIGURE_DPI)
    return file.getvalue()


def plot_curve(axes: Axes, x: Sequence[float], y: Sequence[float], style: CurveStyle, label: str) -> None:
    """Plot one policy's curve."""
    axes.plot(x, y, label=label, **style._asdict())


def format_axes(axes: Axes, x_label: str, y_label: str) -> None:
    """Label both axes and add a grid."""
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=GRID_ALPHA)


def set_integer_x_ticks(axes: Axes) -> None:
    """Restrict the ticks of the x axis to integers, as for view counts."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
