"""Finds out whether draws have missed the neck of a funnel, which R-hat, divergences and Pareto k can all overlook.

A scale is a coordinate t that sets the width of others, as the sd of a centred hierarchy does. Given t, the rest are
roughly N(c(t), L(t) L(t)'). Draws x near an anchor t = a, where sampling is reliable, are carried to other values of t
by x' = c(t) + L(t) L(a)^-1 (x - c(a)). Then the marginal density of t satisfies

    m(t) / m(a) = E[p(x', t) |L(t)| / (p(x, a) |L(a)|)].

That holds for any c and L; poor ones only add noise. So the marginal can be followed into the neck with no sampling
there, and compared with the draws.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.mcmc.linearisation import Conditional, Linearisation
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.promise import TAILS, TOLERANCES
from fastlap.errors import CatchUserError

# In a larger model, only this many coordinates are tried as scales: those most correlated with the log density.
MOST_TRIED, CORRELATION_DRAWS, MOST_SCALES = 16, 1000, 4
# A scale is moved this many sds either way. It must narrow two other coordinates by this much in log width, and all
# of them by this much together. Normal hierarchies with 0.5% of their mass in the neck give over twice these.
PROBE_SDS, LEAST_NARROWING, LEAST_TOTAL_NARROWING = 1.5, 0.15, 1.0

# Quantiles of the scale, from the neck's end. The draws are trusted above the lowest, and the middle is the anchor.
TRUSTED, ANCHOR, MEDIAN = 0.15, 0.3, 0.5
# The draws nearest the anchor are carried: this share of all, or at least enough to average over, up to a limit.
CARRIED_SHARE, FEWEST_CARRIED, MOST_CARRIED = 0.15, 100, 2000
RATIO_ERROR = 0.04  # a relative standard error of the marginal that needs no more of them
LEAST_TAPER = 0.05  # in log volume per sd of the scale, on each side of the anchor
# Steps into the neck, in sds of the scale. They end where the density, times the squared distance, is negligible.
STEPS, NEGLIGIBLE = 0.7 * 1.3 ** np.arange(14), 1e-3
# For a bounded scale that distance is taken this much further on, in logs. A precision grows so fast in the neck that
# a little mass there, as under a Gamma(0.001, 0.001) prior, can hold most of its variance.
LOOK_AHEAD = 10

# The share of the promised tolerances that the missed mass may take up. The rest allows for this check's own error.
MOST_ERROR = 0.75
# Missed mass moves the coordinates inside the funnel too, by up to about four sds times its share.
MASS_TOLERANCE = 0.04


class Neck(NamedTuple):
    """A part of a scale's range that the draws missed. `error` is their worst error there, in promised tolerances."""

    name: str
    error: float
    mass: float  # beyond `edge`, on the user's scale
    drawn: float  # the draws' share beyond it
    edge: float
    side: str

    def __str__(self) -> str:
        return (
            f"the draws miss the neck of a funnel in {self.name}, which has about {100 * self.mass:.2g}% of its mass "
            f"{self.side} {self.edge:.3g} but {100 * self.drawn:.2g}% of its draws, "
            "enough to shift the answer"
        )


class Scale(NamedTuple):
    coordinate: int
    wide: int  # 1 if the other coordinates widen as this one grows, and otherwise -1


def non_centred_advice(name: str) -> str:
    return (
        f"Write the model in a non-centred form: in place of effects whose spread is set by {name}, make standard "
        "normal z the parameters, and compute each effect as mean + sd * z."
    )


class Funnels:
    """The `scales` of a user's model, strongest first, as seen from unweighted draws on the user's scale."""

    @np.errstate(all="ignore")
    def __init__(self, model: Model, draws: Array, threads: int) -> None:
        self._model, self.scales = model, list[Scale]()
        if model.traits.known_shape or model.coordinates.dim == 1:
            return
        inside = draws[
            np.all((model.coordinates.bounds.lows < draws) & (draws < model.coordinates.bounds.highs), axis=1)
        ]
        self._points = model.coordinates.from_user_scale("draws", inside)
        if len(inside) > FEWEST_CARRIED and np.ptp(self._points, axis=0).all():
            self._target = model.target(threads)
            self.scales = self._find_scales()

    @property
    def scale_names(self) -> list[str]:
        return [self._model.coordinates.names[scale.coordinate] for scale in self.scales]

    @np.errstate(all="ignore")
    def missed_neck(self) -> Neck | None:
        """The first one that would break the promise."""
        # A Hyper is sampled in coordinates that move with it, and so has no neck.
        own = (
            scale
            for scale in self.scales
            if scale.coordinate < self._model.coordinates.dim - len(self._model.coordinates.hypers)
        )
        return next((neck for scale in own if (neck := self._neck(scale)) and neck.error > MOST_ERROR), None)

    def _find_scales(self) -> list[Scale]:
        points, dim = self._points, self._model.coordinates.dim
        tried = np.arange(dim)
        if dim > MOST_TRIED:  # the log density is higher where the posterior is narrower
            some = points[:: 1 + len(points) // CORRELATION_DRAWS]
            values = np.nan_to_num(self._target.values(some))
            covariances = (values - values.mean()) @ (some - some.mean(axis=0)) / some.std(axis=0)
            tried = np.argsort(-np.abs(covariances))[:MOST_TRIED]
        centre, sds, found = np.median(points, axis=0), points.std(axis=0), {}
        for k in tried:
            with CatchUserError():
                shift = PROBE_SDS * sds * (np.arange(dim) == k)
                ratios = _bends(self._target, centre - shift, sds) / _bends(self._target, centre + shift, sds)
                widening = np.nan_to_num(np.log(np.delete(ratios, k)) / 2, posinf=0, neginf=0)
                wide = 1 if widening.sum() > 0 else -1
                several = np.sum(wide * widening > LEAST_NARROWING) >= min(2, dim - 1)
                if several and abs(widening.sum()) > min(LEAST_TOTAL_NARROWING, 2 * LEAST_NARROWING * (dim - 1)):
                    found[Scale(int(k), wide)] = abs(widening.sum())
        return sorted(found, key=lambda scale: -found[scale])[:MOST_SCALES]

    def _neck(self, scale: Scale) -> Neck | None:
        """Put the marginal in place of the draws below the trusted quantile, and see how far that moves the answer."""
        from scipy.interpolate import PchipInterpolator

        t = scale.wide * self._points[:, scale.coordinate]
        trusted, anchor, median = np.quantile(t, [TRUSTED, ANCHOR, MEDIAN])
        if not trusted < anchor < median:  # the chains are stuck, which R-hat shows
            return None
        marginal: dict[float, float] = {}
        with CatchUserError():
            for node, log_density in self._log_marginal(scale, t, anchor, [median, trusted]):
                marginal[node] = log_density
        if min(marginal, default=trusted) >= trusted:
            return None
        nodes = sorted(marginal)
        log_m = PchipInterpolator(nodes, [marginal[node] for node in nodes])
        tail, tail_masses = _cells(log_m, nodes[0], trusted)
        # The draws on either side of the anchor give the marginal its level. Poorly carried draws would raise that.
        below, above = _cells(log_m, trusted, anchor)[1].sum(), _cells(log_m, anchor, median)[1].sum()
        tail_masses *= min((ANCHOR - TRUSTED) / below, (MEDIAN - ANCHOR) / above)
        kept = np.sort(t[t >= trusted])
        corrected, weights = np.append(tail, kept), np.append(tail_masses, np.full(len(kept), 1 / len(t)))
        weights /= weights.sum()

        drawn, values = self._on_user_scale(scale, t), self._on_user_scale(scale, corrected)
        mean, shares = weights @ values, weights.cumsum()
        sd = np.sqrt(weights @ (values - mean) ** 2)
        shortfalls = shares[: len(tail)] - np.searchsorted(np.sort(t), tail) / len(t)
        errors = [
            (drawn.mean() - mean) / sd / TOLERANCES[0],
            (1 - drawn.std() / sd) / TOLERANCES[1],
            (np.quantile(drawn, TAILS[0]) - np.interp(TAILS[0], shares, values)) / sd / TOLERANCES[2],
            shortfalls.max() / MASS_TOLERANCE,
        ]
        edge = tail[(shortfalls * (sd**2 + (values[: len(tail)] - mean) ** 2)).argmax()]  # where the lack matters most
        return Neck(
            self._model.coordinates.names[scale.coordinate],
            float(np.nan_to_num(np.max(errors), nan=np.inf)),
            float(np.interp(edge, corrected, shares)),
            float(np.mean(t <= edge)),
            scale.wide * float(self._on_user_scale(scale, np.array([edge]))[0]),
            "below" if scale.wide > 0 else "above",
        )

    def _log_marginal(self, scale: Scale, t: Array, anchor: float, first: list[float]) -> Iterator[tuple[float, float]]:
        """(t, log m(t) - log m(anchor)) at the anchor, at the `first` nodes, and from there into the neck."""
        # Other scales stay where they are, since with them free the rest would be far from normal.
        free = np.delete(np.arange(self._model.coordinates.dim), [other.coordinate for other in self.scales])
        count = int(np.clip(CARRIED_SHARE * len(t), FEWEST_CARRIED, MOST_CARRIED))
        carried = self._points[np.argsort(np.abs(t - anchor))[:count]]
        along = scale.wide * (np.arange(self._model.coordinates.dim) == scale.coordinate)
        if not len(free):
            return
        fits = Linearisation(self._target, self._model.traits.relative_error, free)
        cov = np.cov(self._points.T)[np.ix_(free, free)]
        cov += np.diag(1e-10 * np.diagonal(cov))  # in case the draws span too few directions
        start = Conditional(carried.mean(axis=0), np.linalg.cholesky(cov))
        if (at_anchor := fits.first_fit(start)) is None:
            return
        yield anchor, 0.0
        z = np.linalg.solve(at_anchor.factor, (carried - at_anchor.point)[:, free].T).T
        log_sources = self._target.values(carried) + at_anchor.log_volume
        drawn, latest, place = self._on_user_scale(scale, t), at_anchor, anchor
        ahead = LOOK_AHEAD if scale.coordinate in self._model.coordinates.bounds.bounded else 0
        for node in [*first, *(first[-1] - t.std() * STEPS.cumsum())]:
            if (fit := fits.fit(Conditional(latest.point + (node - place) * along, latest.factor))) is None:
                return
            # A funnel narrows steadily. Between the modes of a mixture the width only jumps, and draws carry badly.
            if node in first and (fit.log_volume - at_anchor.log_volume) / (node - anchor) * t.std() < LEAST_TAPER:
                return
            moved = carried + (node - anchor) * along
            moved[:, free] = fit.point[free] + z @ fit.factor.T
            log_density = _log_mean_ratio(self._target, moved, log_sources - fit.log_volume)
            yield node, max(log_density, -1e3)
            distance = (self._on_user_scale(scale, np.array([node - ahead]))[0] - drawn.mean()) / drawn.std()
            if node < first[-1] and not np.exp(log_density) * (1 + distance**2) > NEGLIGIBLE:
                return
            latest, place = fit, node

    def _on_user_scale(self, scale: Scale, t: Array) -> Array:
        """Signed, as t is, so that the neck is at the low end."""
        bounds, k = self._model.coordinates.bounds, slice(scale.coordinate, scale.coordinate + 1)
        return scale.wide * Bounds(bounds.lows[k], bounds.highs[k]).constrain(scale.wide * t[:, None])[:, 0]


def _log_mean_ratio(target: Target, points: Array, log_sources: Array) -> float:
    """Of the target at the points to their sources. A few of them are enough if the ratios are even."""
    for used in (slice(None, None, len(points) // FEWEST_CARRIED), slice(None)):
        log_ratios = np.nan_to_num(target.values(points[used]) - log_sources[used], nan=-np.inf)
        top = np.sort(log_ratios)[-2]  # the largest is cut to the next, so that one lucky draw cannot decide
        ratios = np.exp(np.minimum(log_ratios - top, 0))
        if ratios.std() < RATIO_ERROR * ratios.mean() * np.sqrt(len(ratios)):
            break
    return float(top + np.log(ratios.mean()))


def _bends(target: Target, point: Array, steps: Array) -> Array:
    """Minus the second difference along each coordinate."""
    values = target.values(np.vstack([point, point + np.diag(steps), point - np.diag(steps)]))
    return 2 * values[0] - values[1:].reshape(2, -1).sum(axis=0)


def _cells(log_density: Callable[[Array], Array], low: float, high: float, count: int = 1000) -> tuple[Array, Array]:
    """The midpoints of even cells, and their masses."""
    middles = low + (high - low) * (np.arange(count) + 0.5) / count
    return middles, np.exp(np.minimum(log_density(middles), 300)) * (high - low) / count
