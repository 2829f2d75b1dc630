"""The drawing that serves any model. matplotlib is imported only when a plot has no axes yet.

The constants here are matters of taste, and none affects a result. A user's names are never parsed as mathematics.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.ticker import Formatter

# The size of a new figure, in inches.
WIDTH = 7
HEIGHT = 4
MARGINS_HEIGHT = 1.5  # of a plot of intervals, apart from its rows
ROW_HEIGHT = 0.22  # enough for one label
MAX_HEIGHT = 12  # about a page
MAX_ROW_LABELS = 60  # as many as fit in that height

MEAN_MARKER = 4  # in points
HYPER_BAND_OPACITY = 0.25  # low, so that lines show through


def intervals(ax: "Axes | None", names: list[str], means: Array, ends: Array, level: float) -> "Axes":
    """A row for each name, with a point at its mean and a line between the two columns of `ends`."""
    ax = ax or new_axes(min(MARGINS_HEIGHT + ROW_HEIGHT * len(names), MAX_HEIGHT))
    rows = np.arange(len(names))
    ax.hlines(rows, ends[:, 0], ends[:, 1])
    ax.plot(means, rows, "o", markersize=MEAN_MARKER)
    step = 1 + len(names) // MAX_ROW_LABELS
    ax.set_yticks(rows[::step], names[::step], parse_math=False)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"posterior mean and {100 * level:g}% interval")
    return ax


def over_hyper(
    ax: "Axes | None", name: str, logged: bool, h: Array, curves: Array, bands: tuple[Array, Array], label: str
) -> "Axes":
    """Curves against a hyperparameter. `curves` and both ends of their `bands` have a column for each quantity."""
    ax = ax or new_axes(HEIGHT)
    for i, (curve, low, high) in enumerate(zip(curves.T, bands[0].T, bands[1].T, strict=True)):
        (line,) = ax.plot(h, curve, label=label if curves.shape[1] == 1 else f"{label} [{i}]")
        known = np.isfinite(high)
        ax.fill_between(h, low, high, where=known, color=line.get_color(), alpha=HYPER_BAND_OPACITY, linewidth=0)
    ax.set_xscale("log" if logged else "linear")
    if logged:
        _shorten_minor_labels(ax)
    ax.set_xlabel(name, parse_math=False)
    return ax


def new_axes(height: float) -> "Axes":
    """The axes of a new figure that is this many inches high."""
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(WIDTH, height), layout="constrained")[1]


def _shorten_minor_labels(ax: "Axes") -> None:
    """Over a decade or two, matplotlib labels the minor ticks too, and in its own notation they run into each other."""
    ax.xaxis.set_minor_formatter(functools.partial(_minor_label, ax, ax.xaxis.get_minor_formatter()))
    ax.xaxis.set_major_formatter("{x:g}")


def _minor_label(ax: "Axes", usual: "Formatter", value: float, position: int | None) -> str:
    usual.set_locs(list(ax.xaxis.get_minorticklocs()))
    return f"{value:g}" if usual(value, position) else ""
