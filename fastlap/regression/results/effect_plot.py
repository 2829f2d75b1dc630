"""The plot of a variable's effect. Its constants are matters of taste, and a user's names are never mathematics."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlap.engine.results import plots
from fastlap.regression.results.effects import Estimates
from fastlap.regression.results.variable import Variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND_OPACITY = 0.25
RUG_MARKS = 200  # quantiles of the variable, which show where the data are
LEVEL_WIDTH = 0.6  # across which a level's categories are spread, where levels are one apart
OVERLAY_SHIFT = 0.08  # of each later plot on the same axes, so that it does not hide the earlier ones
CHARACTERS_ACROSS = 70  # of labels that fit side by side


def draw_curve(ax: "Axes | None", variable: Variable, x: list[float], found: Estimates, labels: list[str]) -> "Axes":
    """A line with its band for each category of y, or just one, above marks at the variable's values."""
    ax = ax or plots.new_axes(plots.HEIGHT)
    lines = []
    for mean, low, high in _by_category(found):
        lines += ax.plot(x, mean)
        ax.fill_between(x, low, high, color=lines[-1].get_color(), alpha=BAND_OPACITY, linewidth=0)
    marks = np.quantile(variable.values, np.linspace(0, 1, RUG_MARKS), method="nearest")
    ax.plot(marks, np.zeros(RUG_MARKS), "|", color="0.3", alpha=0.4, transform=ax.get_xaxis_transform())
    return _labelled(ax, variable.name, lines, labels)


def draw_levels(ax: "Axes | None", name: str, levels: list[Any], found: Estimates, labels: list[str]) -> "Axes":
    """A point with its interval for each level, and for each category of y if it has those."""
    ax = ax or plots.new_axes(plots.HEIGHT)
    places, categories, lines = np.arange(len(levels)), _by_category(found), []
    shift = OVERLAY_SHIFT * sum(line.get_marker() == "o" for line in ax.lines) / len(categories) ** 2
    for k, (mean, low, high) in enumerate(categories):
        x = places + shift + LEVEL_WIDTH * ((k + 0.5) / len(categories) - 0.5)
        lines += ax.plot(x, mean, "o", markersize=plots.MEAN_MARKER)
        ax.vlines(x, low, high, color=lines[-1].get_color())
    step = 1 + len(levels) // plots.MAX_ROW_LABELS
    names = [str(level) for level in levels[::step]]
    is_crowded = len(names) * (1 + max(map(len, names))) > CHARACTERS_ACROSS
    ax.set_xticks(places[::step], names, rotation=90 if is_crowded else 0, parse_math=False)
    ax.set_xlim(-0.5, len(levels) - 0.5)
    return _labelled(ax, name, lines, labels)


def _by_category(found: Estimates) -> list[Any]:
    return list(zip(*(np.atleast_2d(values.T) for values in (found.mean, found.low, found.high)), strict=True))


def _labelled(ax: "Axes", name: str, lines: list[Any], labels: list[str]) -> "Axes":
    ax.set_xlabel(name, parse_math=False)
    if labels:
        if earlier := ax.get_legend():
            lines = [*earlier.legend_handles, *lines]
            labels = [*(text.get_text() for text in earlier.get_texts()), *labels]
        for text in ax.legend(lines, labels, frameon=False).get_texts():
            text.set_parse_math(False)
    return ax
