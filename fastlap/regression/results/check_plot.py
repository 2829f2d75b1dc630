"""The data beside replicates from the posterior, and the residuals. The constants are matters of taste."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices
from fastlap.families import Family, Response

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_OBSERVATIONS = 20_000  # more are sampled
REPLICATES = 200
ENDS = (0.025, 0.975)  # of the replicates' intervals
FIGURE_SIZE = (12, 3.8)  # in inches
MOST_BINS = 30
MOST_GROUPS = 20  # of rows with like linear predictors
BULK = (0.002, 0.998)  # the quantiles between which values are binned. The rest go in the outer bins
HEADROOM = 1.15  # above the bars, for the legend
SURVIVAL_POINTS = 100
TURNBULL_SWEEPS = 500  # each leaves of the error about the share of the rows that are censored
DATA, MODEL = "0.25", "C0"


class Checked(NamedTuple):
    """Single observations, with `replicates` of shape (draws, observations), and `eta` at the posterior mean."""

    response: Response
    eta: Array
    residuals: Array
    replicates: Array
    is_sample: bool


def draw_check(axes: Any, family: Family, checked: Checked, categories: list[Any]) -> Any:
    """Three panels. `categories` are those of y, if it has them."""
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(1, 3, figsize=FIGURE_SIZE, layout="constrained")[1]
    elif np.size(axes) != 3:
        raise ValueError(f"axes must be three axes, as from plt.subplots(1, 3), not {np.size(axes)}.")
    first, second, third = np.ravel(axes)
    corner = "upper right"
    if checked.response.censored.any():
        _survival(first, checked)
    elif family.takes_trials:
        _calibration(first, checked)
        corner = "upper left"
    else:
        _frequencies(first, checked, family.discrete, categories)
    first.legend(frameon=False, loc=corner)
    first.set_title("Predictive check" + (f", on a sample of {MOST_OBSERVATIONS:,}" if checked.is_sample else ""))
    _residuals(second, checked)
    _normal_quantiles(third, checked.residuals)
    return axes


def _frequencies(ax: "Axes", checked: Checked, discrete: bool, categories: list[Any]) -> None:
    y, replicates = checked.response.y, checked.replicates
    low, high = np.quantile(np.append(y, replicates[0]), BULK, method="nearest")
    if categories:
        numbers = np.union1d(y, replicates)  # that stand for the categories
        y, replicates = np.searchsorted(numbers, y).astype(float), np.searchsorted(numbers, replicates).astype(float)
        edges = np.arange(len(numbers) + 1) - 0.5
        if len(numbers) == len(categories):  # a sample may miss a rare one
            ax.set_xticks(np.arange(len(numbers)), [str(category) for category in categories], parse_math=False)
    elif discrete:
        width = np.ceil((high + 1 - low) / MOST_BINS)
        edges = low - 0.5 + width * np.arange(1 + np.ceil((high + 1 - low) / width))
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    else:
        edges = np.linspace(low, high, 1 + int(np.clip(np.sqrt(len(y)), 5, MOST_BINS)))

    def counts(values: Array) -> Indices:
        return np.bincount(np.searchsorted(edges[1:-1], values), minlength=len(edges) - 1)

    middles = (edges[:-1] + edges[1:]) / 2
    ax.bar(middles, counts(y), 0.9 * np.diff(edges), color="0.8", label="data")
    _intervals(ax, middles, np.array([counts(replicate) for replicate in replicates]))
    ax.set(xlabel="y", ylabel="observations", ylim=(0, HEADROOM * ax.get_ylim()[1]))


def _calibration(ax: "Axes", checked: Checked) -> None:
    groups = _groups(checked.eta, checked.response.trials.sum())
    trials = np.maximum(np.bincount(groups, checked.response.trials), 1)
    shares = np.array([np.bincount(groups, replicate) for replicate in checked.replicates]) / trials
    expected = shares.mean(axis=0)
    ax.plot(expected, np.bincount(groups, checked.response.y) / trials, "x", color=DATA, label="data", zorder=3)
    _intervals(ax, expected, shares)
    ax.set(xlabel="fitted probability, in groups of rows", ylabel="share of successes")


def _survival(ax: "Axes", checked: Checked) -> None:
    y = checked.response.y
    times = np.linspace(y.min(), y.max(), SURVIVAL_POINTS)
    beyond = [1 - np.searchsorted(np.sort(one), times, side="right") / len(y) for one in checked.replicates]
    ax.fill_between(times, *np.quantile(beyond, ENDS, axis=0), color=MODEL, alpha=0.3, lw=0, label="model, 95%")
    ax.step(*turnbull(y, checked.response.censored), where="post", color=DATA, label="data, allowing for censoring")
    ax.set(xlabel="t", ylabel="P(y > t)")


def turnbull(y: Array, censored: Array) -> tuple[Array, Array]:
    """The distinct values t, and the nonparametric estimate of P(y > t). With one side censored it is Kaplan-Meier's.

    Each censored row's mass is shared among the values where it may lie, in proportion to theirs, until that settles.
    """
    times, places = np.unique(y, return_inverse=True)
    size = len(times) + 1  # the last holds what lies beyond all the values
    exact, right, left = (np.bincount(places[np.sign(censored) == side], minlength=size) for side in (0, 1, -1))
    # Mass lies only at exact values, at left-censored ones, and past the end.
    masses = np.append((exact + left)[:-1], 1.0)
    for _ in range(TURNBULL_SWEEPS):
        masses /= masses.sum()
        up_to = np.maximum(masses.cumsum(), np.finfo(float).eps)
        past = np.maximum(1 - up_to, np.finfo(float).eps)
        masses = exact + masses * (np.append(0, (right / past).cumsum()[:-1]) + (left / up_to)[::-1].cumsum()[::-1])
    return times, 1 - masses.cumsum()[:-1] / masses.sum()


def _intervals(ax: "Axes", x: Array, replicated: Array) -> None:
    ax.vlines(x, *np.quantile(replicated, ENDS, axis=0), color=MODEL)
    ax.plot(x, replicated.mean(axis=0), "o", color=MODEL, markersize=3, label="model, 95%")


def _residuals(ax: "Axes", checked: Checked) -> None:
    groups = _groups(checked.eta, len(checked.eta))
    sizes = np.bincount(groups)
    middles, means = (np.bincount(groups, values) / sizes for values in (checked.eta, checked.residuals))
    opacity = float(np.clip(15 / np.sqrt(len(groups)), 0.1, 0.7))
    ax.plot(checked.eta, checked.residuals, ".", color="0.55", markersize=3, alpha=opacity, rasterized=True)
    ax.axhline(0, color=DATA, linewidth=0.8)
    ax.errorbar(middles, means, 2 / np.sqrt(sizes), fmt="o", color="C3", markersize=3)
    ax.set(xlabel="linear predictor", ylabel="quantile residual", title="Residuals, with means ± 2 se")


def _normal_quantiles(ax: "Axes", residuals: Array) -> None:
    from scipy.special import betaincinv, ndtri

    n = len(residuals)
    ranks = np.arange(1, n + 1)
    scores = ndtri((ranks - 0.5) / n)
    some = np.unique(np.searchsorted(scores[:-1], np.linspace(scores[0], scores[-1], SURVIVAL_POINTS)))
    low, high = (ndtri(betaincinv(ranks[some], n + 1 - ranks[some], end)) for end in ENDS)
    ax.fill_between(scores[some], low, high, color=MODEL, alpha=0.3, linewidth=0)
    ax.plot(scores, np.sort(residuals), ".", color=DATA, markersize=3, rasterized=True)
    ax.set(xlabel="normal quantile", ylabel="quantile residual", title="Residuals against the normal")


def _groups(eta: Array, observations: float) -> Any:
    """The group of each row, numbered from zero with none empty. Equal predictors share a group."""
    count = int(np.clip(np.sqrt(observations) / 2, 2, MOST_GROUPS))
    cuts = np.quantile(eta, np.arange(1, count) / count)
    return np.unique(np.searchsorted(cuts, eta), return_inverse=True)[1]
