"""The drawing of densities, point masses and contours.

The constants here are matters of taste, and none affects a result. A user's names are never parsed as mathematics.
"""

import math
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.results.plots import HEIGHT, new_axes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.transforms import Transform

CONTOURS_HEIGHT = 5  # in inches; nearer to a square, as both axes are data

# Sizes in points.
POINTS_PER_INCH = 72
MIN_MASS_MARKER = 2  # still visible
MAX_MASS_MARKER = 5
MASS_MARKERS_TOTAL = 150  # the markers shrink to share this width, so that they do not overlap
STEM_WIDTH = 0.25  # of the marker's size
MASS_INTERVAL_WIDTH = 1.5  # of the marker's size, so that it shows on both sides
ARROW_WIDTH = 2
CAPTION_GAP = 6
CONTOUR_WIDTH = 0.8
CONTOUR_FONT = 7

# Opacities, which are low so that lines show through. Those of nested regions rise by one step with each.
BAND_OPACITY_STEP = 0.13
REGION_OPACITY_STEP = 0.12
MASS_INTERVAL_OPACITY = 0.3

# The margin beside stems that were shifted, as a share of their range.
SHIFTED_MARGIN = 0.08

# The arrows of point masses, in shares of the axes' width or height.
ARROW_MARGIN = 0.03  # between an arrow and the edge
ARROW_HEIGHT = 0.6  # which leaves the top for the legend
EDGE_ARROW_TAIL = 0.1  # from the edge that it points at
EDGE_ARROW_TIP = 0.015
ARROW_SPACING = 0.06  # between the heights of one and the next, which leaves room for a caption
ARROW_LEVELS = 9  # after which the heights start again
HEAD_ONLY = [1]  # the point of an arrow's line that has a marker


class Style(NamedTuple):
    """A user's `label` and `color` for one distribution, or None for each. Its curve stops at any `horizons`."""

    label: str | None = None
    color: Any = None
    horizons: tuple[float, float] = (-math.inf, math.inf)

    def label_or(self, default: str) -> str:
        return default if self.label is None else self.label


# The lines drawn here that have a legend entry. matplotlib would drop one whose label starts with an underscore.
_LISTED: "weakref.WeakSet[Line2D]" = weakref.WeakSet()
# The bands that have a name, which shows only in a legend that the user draws.
_UNLISTED: "weakref.WeakSet[Artist]" = weakref.WeakSet()
# The markers of discrete distributions, so that a later one on the same axes can stand beside them.
_STEMS: "weakref.WeakSet[Line2D]" = weakref.WeakSet()


def density(
    ax: "Axes | None",
    x: Array,
    pdf: Array,
    bands: dict[str, Array],
    name: str,
    level: float,
    ceiling: float,
    style: Style,
) -> "Axes":
    """A density with its `bands` by kind, as rows (low, high), widest first. The axes need not grow past `ceiling`."""
    ax = ax or new_axes(HEIGHT)
    earlier = ax.dataLim.frozen()
    label = style.label_or(f"density, with {100 * level:g}% bands")
    (line,) = ax.plot(x, pdf, color=style.color)
    for depth, (kind, (low, high)) in enumerate(bands.items(), start=1):
        band = ax.fill_between(x, low, high, color=line.get_color(), alpha=BAND_OPACITY_STEP * depth, linewidth=0)
        if style.label is None:
            band.set_label(f"{kind} {100 * level:g}% band")
            _UNLISTED.add(band)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("density")
    # The vertical axis starts at exactly zero, with no margin below it. The limits are left to follow later curves.
    ax.dataLim.set_points(earlier.get_points())
    ax.update_datalim([(x[0], 0), (x[-1], min(float(np.vstack([pdf, *bands.values()]).max()), ceiling))])
    line.sticky_edges.y.append(0)
    ax.margins(x=0)
    _list_in_legend(ax, line, label)
    return ax


def masses(
    ax: "Axes | None", x: Array, probabilities: Array, ends: Array, name: str, level: float, style: Style
) -> "Axes":
    """A discrete distribution: a stem at each x, and the interval between the two rows of `ends`."""
    from matplotlib.transforms import ScaledTranslation

    ax = ax or new_axes(HEIGHT)
    size = float(np.clip(MASS_MARKERS_TOTAL / len(x), MIN_MASS_MARKER, MAX_MASS_MARKER))
    # Later distributions stand to the right and to the left of the first by turns.
    earlier = sum(line in _STEMS for line in ax.lines)
    shift = (-1) ** (earlier + 1) * math.ceil(earlier / 2) * size
    (points,) = ax.plot(x, probabilities, "o", markersize=size, color=style.color)
    color = points.get_color()
    stems = ax.vlines(x, 0, probabilities, color=color, linewidth=STEM_WIDTH * size)
    intervals = ax.vlines(x, *ends, color=color, alpha=MASS_INTERVAL_OPACITY, linewidth=MASS_INTERVAL_WIDTH * size)
    if shift:
        ax.margins(x=SHIFTED_MARGIN)
        for artist in (points, stems, intervals):
            artist.set_transform(
                ax.transData + ScaledTranslation(shift / POINTS_PER_INCH, 0, ax.figure.dpi_scale_trans)
            )
    _STEMS.add(points)
    points.sticky_edges.y.append(0)
    if np.array_equal(x, np.rint(x)):
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("probability")
    _list_in_legend(ax, points, style.label_or(f"probability, with {100 * level:g}% interval"))
    return ax


def point_masses(ax: "Axes", x: Array, captions: list[str], style: Style) -> "Axes":
    """Arrows beside the density that was drawn last. The plot widens to show any within its own width, and points at
    the rest. If the density has a label, their captions stand beside them, and not in the legend.
    """
    color = ax.lines[-1].get_color()
    left, right = ax.get_xlim()
    width = right - left
    near = x[(left - width < x) & (x < right + width)]
    reach = np.append(near - ARROW_MARGIN * width, near + ARROW_MARGIN * width)
    ax.update_datalim(np.column_stack([reach, np.zeros(len(reach))]))
    ax.autoscale_view()
    left, right = ax.get_xlim()
    for value, caption in zip(x, captions, strict=True):
        # Each arrow is lower than the last, of any density, so that both its head and its caption show.
        drop = ARROW_SPACING * (sum(line.get_markevery() == HEAD_ONLY for line in ax.lines) % ARROW_LEVELS)
        is_on_left = value < (left + right) / 2
        if left <= value <= right:
            arrow = _arrow(ax, [value, value], [0, ARROW_HEIGHT - drop], "^", ax.get_xaxis_transform(), color)
            anchor = 1
        else:
            shares = [EDGE_ARROW_TAIL, EDGE_ARROW_TIP] if is_on_left else [1 - EDGE_ARROW_TAIL, 1 - EDGE_ARROW_TIP]
            arrow = _arrow(ax, shares, [ARROW_HEIGHT - drop] * 2, "<" if is_on_left else ">", ax.transAxes, color)
            anchor = 0
        if style.label is None:
            _list_in_legend(ax, arrow, caption)
        else:
            ax.annotate(
                caption,
                tuple(np.asarray(arrow.get_xydata())[anchor]),
                (CAPTION_GAP if is_on_left else -CAPTION_GAP, 0),
                xycoords=arrow.get_transform(),
                textcoords="offset points",
                horizontalalignment="left" if is_on_left else "right",
                verticalalignment="center",
                color=color,
                fontsize="small",
            )
    return ax


def contours(
    ax: "Axes | None", x: Array, pdf: Array, levels: dict[float, float], names: list[str], style: Style
) -> "Axes":
    """A density of two columns. `levels` maps probabilities to the ascending heights above which they lie."""
    ax = ax or new_axes(CONTOURS_HEIGHT)
    (key,) = ax.plot([], [], color=style.color)  # which takes the next colour, and stands for the contours in a legend
    color = key.get_color()
    labels = {height: f"{share:.0%}" for share, height in levels.items()}
    shades = [(color, REGION_OPACITY_STEP * depth) for depth in range(1, len(labels) + 1)]
    ax.contourf(x[..., 0], x[..., 1], pdf, [*labels, 2 * pdf.max()], colors=shades)
    lines = ax.contour(x[..., 0], x[..., 1], pdf, list(labels), colors=[color], linewidths=CONTOUR_WIDTH)
    ax.clabel(lines, fmt=labels, fontsize=CONTOUR_FONT)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    if style.label is not None:
        _list_in_legend(ax, key, style.label)
    return ax


def _arrow(ax: "Axes", x: list[float], y: list[float], head: str, transform: "Transform", color: Any) -> "Line2D":
    """From the first point to the second. The axes' limits stay as they are."""
    from matplotlib.lines import Line2D

    arrow = Line2D(x, y, marker=head, markevery=HEAD_ONLY, linewidth=ARROW_WIDTH, color=color, transform=transform)
    ax.add_artist(arrow)
    return arrow


def _list_in_legend(ax: "Axes", line: "Line2D", label: str) -> None:
    """Draw the legend again with this line too. What the user drew keeps its entries, and any mathematics in them."""
    line.set_label(label)
    _LISTED.add(line)
    own = [one for one in ax.lines if one in _LISTED]
    others, _ = ax.get_legend_handles_labels()
    handles = [*own, *(one for one in others if one not in own and one not in _UNLISTED)]
    # The labels are set afterwards, since some releases of matplotlib drop an underscore's entry even when it is given.
    legend = ax.legend(handles, ["entry"] * len(handles), frameon=False)
    for handle, text in zip(handles, legend.get_texts(), strict=True):
        text.set(text=handle.get_label(), parse_math=handle not in own and text.get_parse_math())
