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
from fastlap._util.types import Array, Indices
from fastlap.engine.mcmc.linearisation import Linearisation, SliceGaussian
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.progress import phase
from fastlap.engine.promise import TAILS, TOLERANCES

# In a larger model only this many coordinates are tried as scales, since each takes 4 dim values of the target.
MOST_TRIED = 16
# They are those most correlated with the log density over this many draws, which give a correlation to about 0.03.
CORRELATION_DRAWS = 1000
# Only the strongest few scales are followed, since each takes thousands of gradients.
MOST_SCALES = 4
# A candidate is moved this many sds either way, which keeps it within the draws.
PROBE_SDS = 1.5
# It must narrow two other coordinates by this much in log width, and all of them by this much together. Normal
# hierarchies with 0.5% of their mass in the neck give over twice these.
LEAST_NARROWING = 0.15
LEAST_TOTAL_NARROWING = 1.0

# Quantiles of the scale, from the neck's end. The draws are trusted above the first. The anchor is near enough to the
# neck for its draws to carry well, and has trusted draws on both sides to set the marginal's level.
TRUSTED = 0.15
ANCHOR = 0.3
MEDIAN = 0.5
# The draws nearest the anchor are carried: this share of all, or at least enough to average over, up to a limit.
CARRIED_SHARE = 0.15
FEWEST_CARRIED = 100
MOST_CARRIED = 2000
# The fewest will do if they give the marginal this relative standard error.
RATIO_ERROR = 0.04
# Added to the diagonal of the draws' covariance, as a share of it, in case they span too few directions.
JITTER = 1e-10
# A funnel narrows by at least this much log volume per sd of the scale, on each side of the anchor.
LEAST_TAPER = 0.05
# Steps into the neck, in sds of the scale. They lengthen as the marginal straightens, and reach 90 sds in all.
STEPS = 0.7 * 1.3 ** np.arange(14)
# They end where the density relative to the anchor's, times the squared distance in sds, is this small.
NEGLIGIBLE = 1e-3
# For a bounded scale that distance is taken this much further on, in logs. A precision grows so fast in the neck that
# a little mass there, as under a Gamma(0.001, 0.001) prior, can hold most of its variance.
LOOK_AHEAD = 10
# The marginal is integrated over this many cells, and its log is kept within limits that spare the arithmetic.
CELLS = 1000
LEAST_LOG_MARGINAL = -1e3
MOST_LOG_MARGINAL = 300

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
    """A coordinate that sets the width of others."""

    coordinate: int
    sign: int  # 1 if the other coordinates widen as this one grows, and otherwise -1


def non_centred_advice(name: str) -> str:
    """The remedy for a funnel in this parameter."""
    return (
        f"Write the model in a non-centred form: in place of effects whose spread is set by {name}, make standard "
        "normal z the parameters, and compute each effect as mean + sd * z."
    )


class Funnels:
    """The `scales` of a model of unknown shape, strongest first, as seen from unweighted draws on the user's scale.

    Within this class t is a scale's internal coordinate times its sign, so that the neck is always at the low end.
    """

    @np.errstate(all="ignore")
    def __init__(self, model: Model, draws: Array, threads: int) -> None:
        self._coordinates, self._relative_error = model.coordinates, model.traits.relative_error
        self.scales: list[Scale] = []
        if model.traits.known_shape or model.coordinates.dim == 1:
            return
        phase("Checking for funnels")
        bounds = model.coordinates.bounds
        inside = draws[np.all((bounds.lows < draws) & (draws < bounds.highs), axis=1)]
        self._points = model.coordinates.from_user_scale("draws", inside)
        if len(inside) > FEWEST_CARRIED and np.ptp(self._points, axis=0).all():
            self._target = model.target(threads)
            self.scales = self._find_scales()

    @property
    def scale_names(self) -> list[str]:
        return [self._coordinates.names[scale.coordinate] for scale in self.scales]

    @np.errstate(all="ignore")
    def missed_neck(self) -> Neck | None:
        """The first neck whose missed mass would break the promise, if there is one."""
        first_hyper = self._coordinates.dim - len(self._coordinates.hypers)
        for scale in self.scales:
            if scale.coordinate >= first_hyper:  # it is sampled in coordinates that move with it, and so has no neck
                continue
            neck = self._neck(scale)
            if neck and neck.error > MOST_ERROR:
                return neck
        return None

    def _find_scales(self) -> list[Scale]:
        dim = self._coordinates.dim
        centre, sds = np.median(self._points, axis=0), self._points.std(axis=0)
        least_total = min(LEAST_TOTAL_NARROWING, 2 * LEAST_NARROWING * (dim - 1))
        strengths: dict[Scale, float] = {}
        for coordinate in self._candidates():
            widenings = _log_widenings(self._target, centre, sds, coordinate)
            sign = 1 if widenings.sum() > 0 else -1
            narrows_several = np.sum(sign * widenings > LEAST_NARROWING) >= min(2, dim - 1)
            if narrows_several and abs(widenings.sum()) > least_total:
                strengths[Scale(coordinate, sign)] = abs(widenings.sum())
        return sorted(strengths, key=lambda scale: -strengths[scale])[:MOST_SCALES]

    def _candidates(self) -> list[int]:
        """The likeliest scales. The log density is higher where the posterior is narrower, so it moves with them."""
        if self._coordinates.dim <= MOST_TRIED:
            return list(range(self._coordinates.dim))
        some = self._points[:: 1 + len(self._points) // CORRELATION_DRAWS]
        values = np.nan_to_num(self._target.values(some))
        covariances = (values - values.mean()) @ (some - some.mean(axis=0)) / some.std(axis=0)
        return [int(coordinate) for coordinate in np.argsort(-np.abs(covariances))[:MOST_TRIED]]

    def _neck(self, scale: Scale) -> Neck | None:
        """Put the marginal in place of the draws below the trusted quantile, and see how far that moves the answer."""
        t = scale.sign * self._points[:, scale.coordinate]
        trusted, anchor, median = np.quantile(t, [TRUSTED, ANCHOR, MEDIAN])
        if not trusted < anchor < median:  # the chains are stuck, which R-hat shows
            return None
        marginal = dict(self._log_marginal(scale, t, trusted, anchor, median))
        if min(marginal, default=trusted) >= trusted:
            return None
        tail, tail_masses = _tail_cells(marginal, trusted, anchor, median)
        kept = np.sort(t[t >= trusted])
        weights = np.append(tail_masses, np.full(len(kept), 1 / len(t)))
        return self._compared(scale, t, np.append(tail, kept), weights / weights.sum())

    def _compared(self, scale: Scale, t: Array, corrected: Array, weights: Array) -> Neck:
        """How the draws t differ from the corrected law, whose sorted points begin with the CELLS of its tail."""
        drawn, values = self._on_user_scale(scale, t), self._on_user_scale(scale, corrected)
        mean, cumulative = weights @ values, weights.cumsum()
        sd = np.sqrt(weights @ (values - mean) ** 2)
        missing_masses = cumulative[:CELLS] - np.searchsorted(np.sort(t), corrected[:CELLS]) / len(t)
        errors = [
            (drawn.mean() - mean) / sd / TOLERANCES[0],
            (1 - drawn.std() / sd) / TOLERANCES[1],
            (np.quantile(drawn, TAILS[0]) - np.interp(TAILS[0], cumulative, values)) / sd / TOLERANCES[2],
            missing_masses.max() / MASS_TOLERANCE,
        ]
        worst = (missing_masses * (sd**2 + (values[:CELLS] - mean) ** 2)).argmax()  # where the lack matters most
        return Neck(
            name=self._coordinates.names[scale.coordinate],
            error=float(np.nan_to_num(np.max(errors), nan=np.inf)),
            mass=float(cumulative[worst]),
            drawn=float(np.mean(t <= corrected[worst])),
            edge=scale.sign * float(values[worst]),
            side="below" if scale.sign > 0 else "above",
        )

    def _log_marginal(
        self, scale: Scale, t: Array, trusted: float, anchor: float, median: float
    ) -> Iterator[tuple[float, float]]:
        """(t, log m(t) - log m(anchor)) at the three quantiles, and then step by step into the neck."""
        # Other scales stay where they are, since with them free the rest would be far from normal.
        free = np.delete(np.arange(self._coordinates.dim), [other.coordinate for other in self.scales])
        if not len(free):
            return
        count = int(np.clip(CARRIED_SHARE * len(t), FEWEST_CARRIED, MOST_CARRIED))
        carried = self._points[np.argsort(np.abs(t - anchor))[:count]]
        fits = Linearisation(self._target, self._relative_error, free)
        at_anchor = fits.first_fit(SliceGaussian(carried.mean(axis=0), self._precision_of_draws(free)))
        if at_anchor is None:
            return
        yield anchor, 0.0

        z = at_anchor.precision.whiten((carried - at_anchor.point)[:, free])
        log_sources = self._target.values(carried) + at_anchor.precision.log_volume
        along = np.zeros(self._coordinates.dim)
        along[scale.coordinate] = scale.sign
        previous, previous_node = at_anchor, anchor
        for node in [median, trusted, *(trusted - t.std() * STEPS.cumsum())]:
            fit = fits.fit(previous._replace(point=previous.point + (node - previous_node) * along))
            if fit is None:
                return
            # A funnel narrows steadily. Between the modes of a mixture the width only jumps, and draws carry badly.
            taper = (fit.precision.log_volume - at_anchor.precision.log_volume) / (node - anchor) * t.std()
            if node >= trusted and taper < LEAST_TAPER:
                return
            moved = carried + (node - anchor) * along
            moved[:, free] = fit.point[free] + fit.precision.unwhiten(z)
            log_density = _log_mean_ratio(self._target, moved, log_sources - fit.precision.log_volume)
            yield node, max(log_density, LEAST_LOG_MARGINAL)
            if node < trusted and self._is_negligible(scale, t, node, log_density):
                return
            previous, previous_node = fit, node

    def _precision_of_draws(self, free: Indices) -> DensePrecision:
        covariance = np.cov(self._points.T)[np.ix_(free, free)]
        covariance += np.diag(JITTER * np.diagonal(covariance))
        return DensePrecision.from_covariance(covariance)

    def _is_negligible(self, scale: Scale, t: Array, node: float, log_density: float) -> bool:
        """Whether the marginal past this node adds too little to the scale's variance to follow it further."""
        if scale.coordinate in self._coordinates.bounds.bounded:
            node -= LOOK_AHEAD
        drawn = self._on_user_scale(scale, t)
        distance = (self._on_user_scale(scale, np.array([node]))[0] - drawn.mean()) / drawn.std()
        return not np.exp(log_density) * (1 + distance**2) > NEGLIGIBLE

    def _on_user_scale(self, scale: Scale, t: Array) -> Array:
        """The scale's values for the user, times its sign, so that the neck is still at the low end."""
        bounds = self._coordinates.bounds.of([scale.coordinate])
        return scale.sign * bounds.constrain(scale.sign * t[:, None])[:, 0]


def _log_widenings(target: Target, centre: Array, sds: Array, coordinate: int) -> Array:
    """The change in the log width of each other coordinate, as this one grows from below the centre to above it."""
    shift = np.zeros(len(centre))
    shift[coordinate] = PROBE_SDS * sds[coordinate]
    ratios = _curvatures(target, centre - shift, sds) / _curvatures(target, centre + shift, sds)
    return np.nan_to_num(np.log(np.delete(ratios, coordinate)) / 2, posinf=0, neginf=0)


def _tail_cells(marginal: dict[float, float], trusted: float, anchor: float, median: float) -> tuple[Array, Array]:
    """Cells below the trusted quantile, with their shares of the posterior, from the log marginal at some nodes."""
    from scipy.interpolate import PchipInterpolator

    nodes = sorted(marginal)
    log_marginal = PchipInterpolator(nodes, [marginal[node] for node in nodes])
    middles, masses = _cells(log_marginal, nodes[0], trusted)
    # The draws on either side of the anchor give the marginal its level. Poorly carried draws would raise that, so the
    # lower of the two levels is taken.
    below, above = _cells(log_marginal, trusted, anchor)[1].sum(), _cells(log_marginal, anchor, median)[1].sum()
    return middles, masses * min((ANCHOR - TRUSTED) / below, (MEDIAN - ANCHOR) / above)


def _log_mean_ratio(target: Target, points: Array, log_sources: Array) -> float:
    """The log mean ratio of the target at the points to their sources. A few are enough if the ratios are even."""
    for used in (slice(None, None, len(points) // FEWEST_CARRIED), slice(None)):
        log_ratios = np.nan_to_num(target.values(points[used]) - log_sources[used], nan=-np.inf)
        top = np.sort(log_ratios)[-2]  # the largest is cut to the next, so that one lucky draw cannot decide
        ratios = np.exp(np.minimum(log_ratios - top, 0))
        if ratios.std() < RATIO_ERROR * ratios.mean() * np.sqrt(len(ratios)):
            break
    return float(top + np.log(ratios.mean()))


def _curvatures(target: Target, point: Array, steps: Array) -> Array:
    """Minus the second difference along each coordinate."""
    values = target.values(np.vstack([point, point + np.diag(steps), point - np.diag(steps)]))
    return 2 * values[0] - values[1:].reshape(2, -1).sum(axis=0)


def _cells(log_density: Callable[[Array], Array], low: float, high: float) -> tuple[Array, Array]:
    """The midpoints of even cells, and their masses."""
    middles = low + (high - low) * (np.arange(CELLS) + 0.5) / CELLS
    return middles, np.exp(np.minimum(log_density(middles), MOST_LOG_MARGINAL)) * (high - low) / CELLS
