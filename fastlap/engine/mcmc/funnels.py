"""Finds out whether draws have missed the neck of a funnel, which R-hat, divergences and Pareto k can all overlook.

A scale is a coordinate t that sets the width of others, as the sd of a centred hierarchy does. Given t, the rest are
roughly N(c(t), L(t) L(t)'). Draws x near an anchor t = a, where sampling is reliable, are carried to other values of t
by x' = c(t) + L(t) L(a)^-1 (x - c(a)). Then the marginal density of t satisfies

    m(t) / m(a) = E[p(x', t) |L(t)| / (p(x, a) |L(a)|)].

That holds for any c and L; poor ones only add noise. So the marginal can be followed into the neck with no sampling
there, and compared with the draws. Laplace's Gaussians are tried first, as they take the fewest calls.

Since |L(t)| falls into the neck, the marginal falls faster than the profile, max p(x, t) over x. So a gentle scale
whose profile soon falls away, such as the noise sd of a regression, has no neck to follow.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.interpolation import MonotoneCubic
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.linearisation import Linearisation, SliceGaussian
from fastlap.engine.laplace.slices import LaplaceSlices
from fastlap.engine.mcmc.scales import Scale, find_scales
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.progress import phase
from fastlap.engine.promise import TAILS, TOLERANCES

# Scales are sought in about this many of the draws, which give an sd to 2% and a correlation to 0.03.
SURVEYED_DRAWS = 1000
# A first precision comes from at least as many, and from this many for each coordinate.
DRAWS_PER_COORDINATE = 10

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
# Laplace's Gaussians will do if they give it this one. A Gaussian that is fitted to gradients is seldom better then.
LAPLACE_RATIO_ERROR = 0.15
# So will the fewest draws where the log marginal is this far below the anchor's, as little mass lies there.
FAINT = -4
# A scale is gentle up to this `steepest`. The noise sd of ten observations has 0.67, and a width then changes by less
# than a factor of three between the median and 4 sds out.
GENTLE = 0.8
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
        bounds = self._coordinates.bounds
        some, own = bounds.of(bounds.bounded.tolist()), draws[:, bounds.bounded]
        is_inside = (some.lows < own) & (own < some.highs)
        self._draws, self._target = draws if is_inside.all() else draws[is_inside.all(axis=1)], model.target(threads)
        self._surveyed = self._internal(SURVEYED_DRAWS)
        if len(self._surveyed) > FEWEST_CARRIED and np.ptp(self._surveyed, axis=0).all():
            self.scales = find_scales(self._target, self._surveyed)

    @property
    def scale_names(self) -> list[str]:
        return [self._coordinates.names[scale.coordinate] for scale in self.scales]

    @np.errstate(all="ignore")
    def missed_neck(self, spanned: Collection[int] = ()) -> Neck | None:
        """The first neck whose missed mass would break the promise, if there is one.

        Hypers and the `spanned` coordinates are sampled in coordinates that move with them, and so have no neck.
        """
        first_hyper = self._coordinates.dim - len(self._coordinates.hypers)
        for scale in self.scales:
            if scale.coordinate >= first_hyper or scale.coordinate in spanned:
                continue
            neck = None if self._profile_falls_away(scale) else self._neck(scale)
            if neck and neck.error > MOST_ERROR:
                return neck
        return None

    def _internal(self, count: int) -> Array:
        """At least this many of the draws if there are enough, evenly spaced, on the internal scale."""
        return self._coordinates.from_user_scale("draws", self._draws[:: max(len(self._draws) // count, 1)])

    def _values_of(self, scale: Scale) -> Array:
        """t at every draw."""
        if self._coordinates.shear.moves:
            return scale.sign * self._internal(len(self._draws))[:, scale.coordinate]
        own = [scale.coordinate]
        return scale.sign * self._coordinates.bounds.of(own).unconstrain("draws", self._draws[:, own])[:, 0]

    def _profile_falls_away(self, scale: Scale) -> bool:
        """Whether the scale is gentle, and its profile falls at each step into the neck until it is negligible."""
        if scale.steepest > GENTLE:
            return False
        t = scale.sign * self._surveyed[:, scale.coordinate]
        trusted, anchor = np.sort(t)[[int(TRUSTED * len(t)), int(ANCHOR * len(t))]]
        free = np.delete(np.arange(self._coordinates.dim), scale.coordinate)
        slices = LaplaceSlices(self._target, self._relative_error, free)
        gaussian = SliceGaussian(self._surveyed.mean(axis=0), self._precision_of_draws(free))
        is_negligible = self._negligibility(scale, t)
        profile: list[float] = []
        for node in [anchor, *(trusted - t.std() * STEPS.cumsum())]:
            gaussian.point[scale.coordinate] = scale.sign * node
            top = slices.maximum(gaussian)
            if top is None or (len(profile) > 1 and top.value > profile[-1]):
                return False
            gaussian = gaussian._replace(point=top.point)
            profile.append(top.value)
            if is_negligible(node, top.value - profile[0]):
                return True
        return False

    def _neck(self, scale: Scale) -> Neck | None:
        """Put the marginal in place of the draws below the trusted quantile, and see how far that moves the answer."""
        t = self._values_of(scale)
        trusted, anchor, median = np.quantile(t, [TRUSTED, ANCHOR, MEDIAN])
        if not trusted < anchor < median:  # the chains are stuck, which R-hat shows
            return None
        marginal: dict[float, float] = {}
        for by_laplace in (True, False):
            marginal.clear()
            if self._follow_marginal(marginal, scale, t, (trusted, anchor, median), by_laplace):
                break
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

    def _follow_marginal(
        self, marginal: dict[float, float], scale: Scale, t: Array, quantiles: tuple[float, ...], by_laplace: bool
    ) -> bool:
        """Enter log m(t) - log m(anchor) at the three quantiles, and then step by step into the neck.

        The result is False if it stopped for want of a Gaussian that fits.
        """
        trusted, anchor, median = quantiles
        # Other scales stay where they are, since with them free the rest would be far from normal.
        free = np.delete(np.arange(self._coordinates.dim), [other.coordinate for other in self.scales])
        if not len(free):
            return True
        count = int(np.clip(CARRIED_SHARE * len(t), FEWEST_CARRIED, MOST_CARRIED))
        carried = self._coordinates.from_user_scale("draws", self._draws[np.argsort(np.abs(t - anchor))[:count]])
        fits = (LaplaceSlices if by_laplace else Linearisation)(self._target, self._relative_error, free)
        start = SliceGaussian(carried.mean(axis=0), self._precision_of_draws(free))
        at_anchor = fits.first_fit(start) if isinstance(fits, Linearisation) else fits.fit(start)
        if at_anchor is None:
            return False
        marginal[anchor] = 0.0

        transport = _Transport(self._target, carried, free, at_anchor)
        is_negligible = self._negligibility(scale, t)
        along = np.zeros(self._coordinates.dim)
        along[scale.coordinate] = scale.sign
        previous, previous_node = at_anchor, anchor
        for node in [median, trusted, *(trusted - t.std() * STEPS.cumsum())]:
            fit = fits.fit(previous._replace(point=previous.point + (node - previous_node) * along))
            if fit is None:
                return False
            # A funnel narrows steadily. Between the modes of a mixture the width only jumps, and draws carry badly.
            taper = (fit.precision.log_volume - at_anchor.precision.log_volume) / (node - anchor) * t.std()
            if node >= trusted and taper < LEAST_TAPER:
                return False
            log_density, error = transport.log_mean_ratio((node - anchor) * along, fit)
            if by_laplace and not error < LAPLACE_RATIO_ERROR:
                return False
            marginal[node] = max(log_density, LEAST_LOG_MARGINAL)
            if node < trusted and is_negligible(node, log_density):
                break
            previous, previous_node = fit, node
        return True

    def _precision_of_draws(self, free: Indices) -> DensePrecision:
        wanted = DRAWS_PER_COORDINATE * len(free)
        points = (self._surveyed if wanted <= len(self._surveyed) else self._internal(wanted))[:, free]
        deviations = points - points.mean(axis=0)
        covariance = deviations.T @ deviations / len(points)
        return DensePrecision.from_covariance(covariance + np.diag(JITTER * np.diagonal(covariance)))

    def _negligibility(self, scale: Scale, t: Array) -> Callable[[float, float], bool]:
        """Whether a marginal of some log density at a node adds too little to the scale's variance to be followed."""
        drawn = self._on_user_scale(scale, t)
        mean, sd = drawn.mean(), drawn.std()
        look_ahead = LOOK_AHEAD if scale.coordinate in self._coordinates.bounds.bounded else 0

        def is_negligible(node: float, log_density: float) -> bool:
            if np.exp(log_density) > NEGLIGIBLE:
                return False
            distance = (self._on_user_scale(scale, np.array([node - look_ahead]))[0] - mean) / sd
            return not np.exp(log_density) * (1 + distance**2) > NEGLIGIBLE

        return is_negligible

    def _on_user_scale(self, scale: Scale, t: Array) -> Array:
        """The scale's values for the user, times its sign, so that the neck is still at the low end."""
        bounds = self._coordinates.bounds.of([scale.coordinate])
        return scale.sign * bounds.constrain(scale.sign * t[:, None])[:, 0]


class _Transport:
    """Carries draws from the Gaussian at the anchor to others. Each is evaluated where it lies only once it is used."""

    def __init__(self, target: Target, draws: Array, free: Indices, at_anchor: SliceGaussian) -> None:
        self._target, self._draws, self._free, self._at_anchor = target, draws, free, at_anchor
        self._sources: dict[int, tuple[Array, Array]] = {}  # the scores and values of every so many draws

    def log_mean_ratio(self, shift: Array, fit: SliceGaussian) -> tuple[float, float]:
        """log m(t) / m(a), and its standard error. A few draws are enough if their ratios are even."""
        log_jacobian = fit.precision.log_volume - self._at_anchor.precision.log_volume
        for stride in (max(len(self._draws) // FEWEST_CARRIED, 1), 1):
            draws = self._draws[::stride]
            if stride not in self._sources:
                scores = self._at_anchor.precision.whiten((draws - self._at_anchor.point)[:, self._free])
                self._sources[stride] = scores, self._target.values(draws)
            scores, values = self._sources[stride]
            moved = draws + shift
            moved[:, self._free] = fit.point[self._free] + fit.precision.unwhiten(scores)
            log_ratios = np.nan_to_num(self._target.values(moved) - values, nan=-np.inf)
            top = np.sort(log_ratios)[-2]  # the largest is cut to the next, so that one lucky draw cannot decide
            ratios = np.exp(np.minimum(log_ratios - top, 0))
            error = float(ratios.std() / ratios.mean() / np.sqrt(len(ratios)))
            log_ratio = float(top + np.log(ratios.mean())) + log_jacobian
            if error < (RATIO_ERROR if log_ratio > FAINT else LAPLACE_RATIO_ERROR):
                break
        return log_ratio, error


def _tail_cells(marginal: dict[float, float], trusted: float, anchor: float, median: float) -> tuple[Array, Array]:
    """Cells below the trusted quantile, with their shares of the posterior, from the log marginal at some nodes."""
    nodes = sorted(marginal)
    log_marginal = MonotoneCubic(np.array(nodes), np.array([marginal[node] for node in nodes]))
    middles, masses = _cells(log_marginal, nodes[0], trusted)
    # The draws on either side of the anchor give the marginal its level. Poorly carried draws would raise that, so the
    # lower of the two levels is taken.
    below, above = _cells(log_marginal, trusted, anchor)[1].sum(), _cells(log_marginal, anchor, median)[1].sum()
    return middles, masses * min((ANCHOR - TRUSTED) / below, (MEDIAN - ANCHOR) / above)


def _cells(log_density: Callable[[Array], Array], low: float, high: float) -> tuple[Array, Array]:
    """The midpoints of even cells, and their masses."""
    middles = low + (high - low) * (np.arange(CELLS) + 0.5) / CELLS
    return middles, np.exp(np.minimum(log_density(middles), MOST_LOG_MARGINAL)) * (high - low) / CELLS
