"""The forms in which questions about a density are answered."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlap._util.types import Array, Indices


class Estimate(NamedTuple):
    """A quantity with its credible interval. It unpacks as (value, low, high).

    Attributes
    ----------
    value : float or ndarray
        The quantity for the fitted distribution, which is the one at the posterior mode.
    low, high : float or ndarray
        The ends of an equal-tailed credible interval, in the shape of `value`.

    Examples
    --------
    >>> fit = fl.density(np.random.default_rng(0).normal(10, 2, size=1000), rng=0)
    >>> value, low, high = fit.quantile(0.5)
    >>> round(value), low < value < high
    (10, True)
    """

    value: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, values: Array | Indices, level: float) -> "Estimate":
        """From values whose first row is for the fitted distribution, and whose others are for posterior draws."""
        low, high = np.quantile(values[1:], [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
        return cls(*(part.item() if part.ndim == 0 else part for part in (values[0], low, high)))

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Estimate):
            raise TypeError(
                "The interval of a difference does not follow from two intervals. Ask for the difference itself, as in "
                "first.estimate(lambda f, g: f.ppf(0.5) - g.ppf(0.5), others=second)."
            )
        return NotImplemented

    def __repr__(self) -> str:
        value, low, high = (
            np.array2string(np.asarray(part), separator=", ", formatter={"float": "{:.6g}".format}) for part in self
        )
        return f"Estimate(value={value}, low={low}, high={high})"


@dataclass(frozen=True)
class Modes:
    """How many modes a density has, and where they are.

    Attributes
    ----------
    count : Estimate
        The number of modes.
    probabilities : dict
        From each number of modes that a draw had, to its posterior probability.
    places : Estimate
        The modes of the fitted density, ascending. With several columns there is a row for each, in the order of the
        first column. The interval of a mode assumes that it exists.
    support : ndarray
        For each of the `places`, the posterior probability that there is a mode nearer to it than to the others.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> modes = fl.density(np.append(rng.normal(2, 1, 1500), rng.normal(8, 1, 1000)), rng=0).modes()
    >>> modes.count.value, modes.places.value.round(), modes.support.round(1)
    (2, array([2., 8.]), array([1., 1.]))
    """

    count: Estimate
    probabilities: dict[int, float]
    places: Estimate
    support: Array

    @classmethod
    def of(cls, counts: Indices, matches: list[Array], level: float) -> "Modes":
        """From the number of modes of the fitted density and then of each draw.

        Each of `matches` holds one fitted mode, followed by the mode that corresponds to it in each draw that has one.
        """
        draws = len(counts) - 1
        numbers, frequencies = np.unique(counts[1:], return_counts=True)
        probabilities = dict(zip(numbers.tolist(), (frequencies / draws).tolist(), strict=True))
        estimates = []
        for places in matches:
            if len(places) == 1:  # no draw has this mode, so it has no interval
                places = np.concatenate([places, np.full(places.shape, np.nan)])
            estimates.append(Estimate.of(places, level))
        values, lows, highs = (np.array(part) for part in zip(*estimates, strict=True))
        support = np.array([(len(places) - 1) / draws for places in matches])
        return cls(Estimate.of(counts, level), probabilities, Estimate(values, lows, highs), support)
