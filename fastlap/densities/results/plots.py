"""The drawing of densities, point masses and contours.

The constants here are matters of taste, and none affects a result. A user's names are never parsed as mathematics.
"""

from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.results.plots import HEIGHT, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTOURS_HEIGHT = 5  # in inches; nearer to a square, as both axes are data

# Sizes in points.
MIN_MASS_MARKER = 2  # still visible
MAX_MASS_MARKER = 5
MASS_MARKERS_TOTAL = 150  # the markers shrink to share this width, so that they do not overlap
STEM_WIDTH = 0.25  # of the marker's size
MASS_INTERVAL_WIDTH = 1.5  # of the marker's size, so that it shows on both sides
ARROW_WIDTH = 2
CONTOUR_WIDTH = 0.8
CONTOUR_FONT = 7

# Opacities, which are low so that lines show through. Those of nested regions rise by one step with each.
BAND_OPACITY_STEP = 0.13
REGION_OPACITY_STEP = 0.12
MASS_INTERVAL_OPACITY = 0.3

# The arrows of point masses, in shares of the axes' width or height.
ARROW_MARGIN = 0.03  # between an arrow and the edge
ARROW_HEIGHT = 0.6  # which leaves the top for the legend
EDGE_ARROW_TAIL = 0.1  # from the edge that it points at
EDGE_ARROW_TIP = 0.015
EDGE_ARROW_LEVEL = 0.4
EDGE_ARROW_SPACING = 0.03  # so that several stay apart


def density(
    ax: "Axes | None", x: Array, pdf: Array, bands: dict[str, tuple[Array, Array]], name: str, ceiling: float
) -> "Axes":
    """A density with its `bands`, which map labels to (low, high), widest first. Nothing above `ceiling` is shown."""
    ax = ax or new_axes(HEIGHT)
    (line,) = ax.plot(x, pdf, label="density at the mode")
    for depth, (label, (low, high)) in enumerate(bands.items(), start=1):
        ax.fill_between(x, low, high, color=line.get_color(), alpha=BAND_OPACITY_STEP * depth, linewidth=0, label=label)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("density")
    # The vertical axis starts at exactly zero, with no margin below it.
    ax.update_datalim([(x[0], 0)])
    line.sticky_edges.y.append(0)
    ax.margins(x=0)
    if max(high.max() for _, high in bands.values()) > ceiling:
        ax.set_ylim(0, ceiling)
    ax.legend(frameon=False)
    return ax


def masses(ax: "Axes | None", x: Array, probabilities: Array, ends: Array, name: str, level: float) -> "Axes":
    """A discrete distribution: a stem at each x, and the interval between the two rows of `ends`."""
    ax = ax or new_axes(HEIGHT)
    size = float(np.clip(MASS_MARKERS_TOTAL / len(x), MIN_MASS_MARKER, MAX_MASS_MARKER))
    (points,) = ax.plot(x, probabilities, "o", markersize=size, label="probability")
    color, label = points.get_color(), f"{100 * level:g}% interval"
    ax.vlines(x, 0, probabilities, color=color, linewidth=STEM_WIDTH * size)
    ax.vlines(x, *ends, color=color, alpha=MASS_INTERVAL_OPACITY, linewidth=MASS_INTERVAL_WIDTH * size, label=label)
    points.sticky_edges.y.append(0)
    if np.array_equal(x, np.rint(x)):
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("probability")
    ax.legend(frameon=False)
    return ax


def point_masses(ax: "Axes", x: Array, labels: list[str]) -> "Axes":
    """Arrows on the plot of a density. The plot widens to show any within its own width, and points at the rest."""
    left, right = ax.get_xlim()
    width = right - left
    near = x[(left - width < x) & (x < right + width)]
    left = np.min(near - ARROW_MARGIN * width, initial=left)
    right = np.max(near + ARROW_MARGIN * width, initial=right)
    ax.set_xlim(left, right)
    for rank, (value, label) in enumerate(zip(x, labels, strict=True)):
        level = EDGE_ARROW_LEVEL - EDGE_ARROW_SPACING * rank
        if value < left:
            _arrow(ax, (left + EDGE_ARROW_TAIL * width, level), (left + EDGE_ARROW_TIP * width, level), "<", label)
        elif value > right:
            _arrow(ax, (right - EDGE_ARROW_TAIL * width, level), (right - EDGE_ARROW_TIP * width, level), ">", label)
        else:
            _arrow(ax, (value, 0), (value, ARROW_HEIGHT), "^", label)
    ax.legend(frameon=False)
    return ax


def contours(ax: "Axes | None", x: Array, pdf: Array, levels: dict[float, float], names: list[str]) -> "Axes":
    """A density of two columns. `levels` maps probabilities to the ascending heights above which they lie."""
    ax = ax or new_axes(CONTOURS_HEIGHT)
    labels = {height: f"{share:.0%}" for share, height in levels.items()}
    shades = [("C0", REGION_OPACITY_STEP * depth) for depth in range(1, len(labels) + 1)]
    ax.contourf(x[..., 0], x[..., 1], pdf, [*labels, 2 * pdf.max()], colors=shades)
    lines = ax.contour(x[..., 0], x[..., 1], pdf, list(labels), colors="C0", linewidths=CONTOUR_WIDTH)
    ax.clabel(lines, fmt=labels, fontsize=CONTOUR_FONT)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax


def _arrow(ax: "Axes", tail: tuple[float, float], tip: tuple[float, float], head: str, label: str) -> None:
    """Each end is (x in the data's units, a share of the axes' height). The axes' limits stay as they are."""
    ax.plot(
        [tail[0], tip[0]],
        [tail[1], tip[1]],
        marker=head,
        markevery=[1],
        linewidth=ARROW_WIDTH,
        transform=ax.get_xaxis_transform(),
        label=label,
        scalex=False,
        scaley=False,
    )
