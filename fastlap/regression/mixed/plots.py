"""The plots of smooths and of random effects. Their constants are matters of taste, and names are never mathematics."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.results import plots
from fastlap.regression.formula.smooths import Smooth
from fastlap.regression.mixed.curves import Curve
from fastlap.regression.results.effect_plot import BAND_OPACITY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL_WIDTH, PANEL_HEIGHT, PANELS_ACROSS = 4.2, 3.2, 3
CONTOURS = 12
MOST_LEGEND_ENTRIES = 12
MOST_LEVELS_DRAWN = 400  # of more, those at even steps of their ranks


def panels(axes: Any, count: int, height: float = PANEL_HEIGHT) -> Any:
    """So many axes as a flat array: those given, or those of a new figure."""
    if axes is not None:
        if np.size(axes) != count:
            raise ValueError(f"axes must be {count} axes, as from plt.subplots(1, {count}), not {np.size(axes)}.")
        return np.ravel(axes)
    import matplotlib.pyplot as plt

    across = 2 if count == 4 else min(count, PANELS_ACROSS)
    down = math.ceil(count / across)
    figure = plt.figure(figsize=(max(PANEL_WIDTH * across, 5.5), height * down), layout="constrained")
    return np.array([figure.add_subplot(down, across, k + 1) for k in range(count)])


def draw_curves(ax: "Axes", smooth: Smooth, curves: list[Curve], tail: float) -> None:
    lines = []
    for _, (x,), draws in curves:
        lines += ax.plot(x, draws.mean(axis=1))
        low, high = np.quantile(draws, [tail, 1 - tail], axis=1)
        ax.fill_between(x, low, high, color=lines[-1].get_color(), alpha=BAND_OPACITY, linewidth=0)
    if 1 < len(curves) <= MOST_LEGEND_ENTRIES:
        for text in ax.legend(lines, [curve.label for curve in curves], frameon=False).get_texts():
            text.set_parse_math(False)
    ax.axhline(0, color="0.5", linewidth=0.8, zorder=0)
    ax.set_xlabel(smooth.arguments.names[0], parse_math=False)
    ax.set_ylabel(f"{smooth.name}, with {100 * (1 - 2 * tail):g}% band", parse_math=False)


def draw_surface(ax: "Axes", smooth: Smooth, curve: Curve) -> None:
    """Its mean in colour, under the contours of its sd."""
    means, sds = (
        values.reshape(len(curve.grids[0]), -1).T for values in (curve.draws.mean(axis=1), curve.draws.std(axis=1))
    )
    size = np.abs(means).max()
    filled = ax.contourf(*curve.grids, means, CONTOURS, cmap="RdBu_r", vmin=-size, vmax=size)
    ax.clabel(
        ax.contour(*curve.grids, sds, 3, colors="0.25", linewidths=0.6, linestyles="dashed"), fmt="sd %.2g", fontsize=7
    )
    ax.figure.colorbar(filled, ax=ax).set_label(f"{smooth.name} {curve.label}".strip(), parse_math=False)
    ax.set_xlabel(smooth.arguments.names[0], parse_math=False)
    ax.set_ylabel(smooth.arguments.names[1], parse_math=False)


def caterpillar_height(levels: int) -> float:
    return min(plots.MARGINS_HEIGHT + 0.75 * plots.ROW_HEIGHT * levels, 0.75 * plots.MAX_HEIGHT)


def draw_caterpillars(axes: Any, name: str, labels: list[Any], effects: list[str], table: Array, level: float) -> None:
    """`table` has shape (levels, effects, 4), for the columns of `to_frame`. The first effect sets the order."""
    order = np.argsort(-table[:, 0, 0])
    order = order[np.unique(np.linspace(0, len(order) - 1, MOST_LEVELS_DRAWN).round().astype(np.intp))]
    is_labelled = len(order) <= plots.MAX_ROW_LABELS
    for j, (ax, effect) in enumerate(zip(axes, effects, strict=True)):
        plots.intervals(ax, [str(labels[i]) for i in order], table[order, j, 0], table[order, j, 2:], level)
        if not is_labelled:
            ax.set_yticks([])
            ax.lines[-1].set(markersize=1.5, color="0.1")
            ax.collections[-1].set(linewidth=0.6, alpha=0.6)
        ax.axvline(0, color="0.5", linewidth=0.8, zorder=0)
        ax.set_title(effect, parse_math=False)
    shown = f"{len(order)} of " if len(order) < len(labels) else ""
    axes[0].set_ylabel(name if is_labelled else f"{name}: {shown}{len(labels)} levels, in order", parse_math=False)
