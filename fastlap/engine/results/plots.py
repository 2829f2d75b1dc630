"""All drawing. matplotlib is imported only when a plot has no axes yet."""

from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def intervals(ax: "Axes | None", names: list[str], means: Array, ends: Array, level: float) -> "Axes":
    ax = ax or _new_axes(height=min(1.5 + 0.22 * len(names), 12))
    rows = np.arange(len(names))
    ax.hlines(rows, ends[:, 0], ends[:, 1])
    ax.plot(means, rows, "o", markersize=4)
    step = 1 + len(names) // 60
    ax.set_yticks(rows[::step], names[::step], parse_math=False)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"posterior mean and {100 * level:g}% interval")
    return ax


def density(
    ax: "Axes | None", x: Array, pdf: Array, bands: dict[str, tuple[Array, Array]], name: str, ceiling: float
) -> "Axes":
    """`bands` maps labels to (low, high), widest first. Nothing above `ceiling` is shown."""
    ax = ax or _new_axes(height=4)
    (line,) = ax.plot(x, pdf, label="density at the mode")
    for depth, (label, (low, high)) in enumerate(bands.items(), start=1):
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.13 * depth, linewidth=0, label=label)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("density")
    ax.update_datalim([(x[0], 0)])
    line.sticky_edges.y.append(0)
    ax.margins(x=0)
    if max(high.max() for _, high in bands.values()) > ceiling:
        ax.set_ylim(0, ceiling)
    ax.legend(frameon=False)
    return ax


def masses(ax: "Axes | None", x: Array, probabilities: Array, ends: Array, name: str, level: float) -> "Axes":
    """A discrete distribution: a stem at each x, and the interval between the two rows of `ends`."""
    ax = ax or _new_axes(height=4)
    size = float(np.clip(150 / len(x), 2, 5))
    (points,) = ax.plot(x, probabilities, "o", markersize=size, label="probability")
    ax.vlines(x, 0, probabilities, color=points.get_color(), linewidth=size / 4)
    ax.vlines(x, *ends, color=points.get_color(), alpha=0.3, linewidth=1.5 * size, label=f"{100 * level:g}% interval")
    points.sticky_edges.y.append(0)
    if np.array_equal(x, np.rint(x)):
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("probability")
    ax.legend(frameon=False)
    return ax


def point_masses(ax: "Axes", x: Array, labels: list[str]) -> "Axes":
    """Arrows on the plot of a density. One too far out to leave room for the curve points off the edge."""
    left, right = ax.get_xlim()
    width, place = right - left, ax.get_xaxis_transform()
    near = x[(left - width < x) & (x < right + width)]
    left, right = ax.set_xlim(np.min(near - 0.03 * width, initial=left), np.max(near + 0.03 * width, initial=right))
    for k, (value, label) in enumerate(zip(x, labels, strict=True)):
        if left <= value <= right:
            ends, marker = ([value, value], [0, 0.6]), "^"
        else:
            edge, inwards, marker = (left, 1, "<") if value < left else (right, -1, ">")
            ends = [edge + 0.1 * inwards * width, edge + 0.015 * inwards * width], [0.4 - 0.03 * k] * 2
        ax.plot(
            *ends, marker=marker, markevery=[1], linewidth=2, transform=place, label=label, scalex=False, scaley=False
        )
    ax.legend(frameon=False)
    return ax


def contours(ax: "Axes | None", x: Array, pdf: Array, levels: dict[float, float], names: list[str]) -> "Axes":
    """`levels` maps probabilities to the ascending heights above which they lie."""
    ax = ax or _new_axes(height=5)
    labels = {height: f"{share:.0%}" for share, height in levels.items()}
    ax.contourf(x[..., 0], x[..., 1], pdf, [*labels, 2 * pdf.max()], colors=[("C0", 0.12 * k) for k in range(1, 5)])
    ax.clabel(ax.contour(x[..., 0], x[..., 1], pdf, list(labels), colors="C0", linewidths=0.8), fmt=labels, fontsize=7)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax


def over_hyper(
    ax: "Axes | None", name: str, logged: bool, h: Array, curves: Array, bands: tuple[Array, Array], label: str
) -> "Axes":
    """`curves` and both ends of their simultaneous `bands` have a column for each quantity."""
    ax = ax or _new_axes(height=4)
    for i, (curve, low, high) in enumerate(zip(curves.T, bands[0].T, bands[1].T, strict=True)):
        (line,) = ax.plot(h, curve, label=label if curves.shape[1] == 1 else f"{label} [{i}]")
        ax.fill_between(h, low, high, where=np.isfinite(high), color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set_xscale("log" if logged else "linear")
    ax.set_xlabel(name, parse_math=False)
    return ax


def _new_axes(height: float) -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(7, height), layout="constrained")[1]
