"""An exact posterior: coordinates that are normal given a scale, and then that scale."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.util.normal_mixture import lower_quantiles
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.model.coordinates import Shear
from fastlap.engine.results import records
from fastlap.engine.results.answers import GAUSSIAN_DRAWS, Answer
from fastlap.engine.results.tails import tail_scores

FORM = "scale_mixture"
NEGLIGIBLE = 1e-9  # a node of less weight than this share of a tail cannot move its quantile
LEAST_FALL = 1e-12  # in the log density across a cell. It stands for none, so that it can be divided by


class GivenScale(NamedTuple):
    """At the log scale s, the coordinates are `centre` + `axes` @ u, where the u are independent normals.

    With t = exp(-2 (s - `reference`)), they have the precisions L = `fixed_shares` + t `scaled_shares`, and the means
    `pulls` (t - 1) / L. The two shares add up to one, so that at the reference u is standard.
    """

    centre: Array
    axes: Array
    fixed_shares: Array
    scaled_shares: Array
    pulls: Array
    reference: float

    def moments(self, log_scales: Array) -> tuple[Array, Array]:
        """The means and the variances of u, with a row for each log scale."""
        t = np.exp(-2 * (log_scales - self.reference))[:, None]
        variances = 1 / (self.fixed_shares + t * self.scaled_shares)
        return self.pulls * (t - 1) * variances, variances

    def at(self, scores: Array, log_scales: Array) -> Array:
        """The coordinates at rows of standard normal scores, each with its own log scale."""
        means, variances = self.moments(log_scales)
        return self.centre + (means + scores * np.sqrt(variances)) @ self.axes.T

    def through(self, shear: Shear) -> "GivenScale":
        """The same distribution after this map."""
        if not shear.moves:
            return self
        return self._replace(centre=shear.apply(self.centre), axes=shear.apply(self.axes.T).T)


class ScaleTable(NamedTuple):
    """The density of a log scale, up to a constant, at even steps wherever it is not negligible.

    Between them its log is linear. One node in every `stride` is enough for the trapezoid rule.
    """

    log_scales: Array
    log_densities: Array
    stride: int

    def rule(self) -> tuple[Array, Array]:
        """The nodes of the trapezoid rule, and weights that sum to one."""
        log_densities = self.log_densities[:: self.stride]
        weights = np.exp(log_densities - log_densities.max())
        return self.log_scales[:: self.stride], weights / weights.sum()

    def mirrored(self) -> "ScaleTable":
        """That of minus the log scale, whose lower quantiles keep the digits of this one's upper tail."""
        return ScaleTable(-self.log_scales[::-1], self.log_densities[::-1], self.stride)

    def quantiles(self, probabilities: Array) -> Array:
        densities = np.exp(self.log_densities - self.log_densities.max())
        widths, rises = np.diff(self.log_scales), np.diff(self.log_densities)
        rises[rises == 0] = -LEAST_FALL
        masses = widths * densities[:-1] * np.expm1(rises) / rises
        totals = np.append(0, masses.cumsum())
        wanted = probabilities * totals[-1]
        cells = np.searchsorted(totals[1:-1], wanted)
        shares = np.clip((wanted - totals[cells]) / masses[cells], 0, 1)
        return self.log_scales[cells] + widths[cells] * np.log1p(shares * np.expm1(rises[cells])) / rises[cells]


class ScaleMixture(Answer):
    """The last coordinate is a scale, and the others are `normal` given it, on the user's scale. `seed` fixes `points`.

    So each linear function of those others is a mixture of normals, with one for each node of the table's rule.
    """

    method = "exact"

    def __init__(self, normal: GivenScale, table: ScaleTable, log_evidence: float | None, seed: int) -> None:
        self._normal, self._table = normal, table
        self._log_evidence = log_evidence
        self._seed = seed
        nodes, self._weights = table.rule()
        self._scales = np.exp(nodes)
        means, self._variances = normal.moments(nodes)
        overall = self._weights @ means
        self._departures = means - overall  # of the means of u at each node
        self._mean = np.append(normal.centre + normal.axes @ overall, self._weights @ self._scales)

    @property
    def mean(self) -> Array:
        return self._mean

    @cached_property
    def sd(self) -> Array:
        of_scale = math.sqrt(self._weights @ np.square(self._scales - self._mean[-1]))
        return np.append(self._sds(self._normal.axes), of_scale)

    @cached_property
    def cov(self) -> Array:
        """The covariance of the means at the nodes, plus the mean of the covariances there."""
        axes = self._normal.axes
        between = np.column_stack([self._departures @ axes.T, self._scales - self._mean[-1]])
        between *= np.sqrt(self._weights)[:, None]
        within = axes * np.sqrt(self._weights @ self._variances)
        cov = between.T @ between
        cov[:-1, :-1] += within @ within.T
        return cov

    @property
    def log_evidence(self) -> float | None:
        return self._log_evidence

    @cached_property
    def points(self) -> Array:
        """They come in mirrored pairs, and their scales are evenly spaced quantiles in a random order."""
        rng, pairs = np.random.default_rng(self._seed), GAUSSIAN_DRAWS // 2
        scores = simd.normals(rng, pairs * len(self._normal.centre)).reshape(pairs, -1)
        return self._draws(np.vstack([scores, -scores]), np.tile((rng.permutation(pairs) + 0.5) / pairs, 2))

    @serial_blas
    def interval(self, tail: float) -> Array:
        low, high = self._table.quantiles(np.array([tail])), -self._table.mirrored().quantiles(np.array([tail]))
        return np.vstack([(self._mean[:-1] + self._ends(self._normal.axes, tail)).T, np.exp([*low, *high])])

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._draws(rng.standard_normal((size, len(self._normal.centre))), rng.random(size))

    def linear(self, rows: Array, tail: float | None) -> tuple[Array, Array, Array | None]:
        """The means, sds and quantiles of rows @ (the first coordinates), as `Gaussian.linear` gives them."""
        loadings = rows @ self._normal.axes[: rows.shape[1]]
        means = rows @ self._mean[: rows.shape[1]]
        return means, self._sds(loadings), None if tail is None else means + self._ends(loadings, tail)

    def components(self, rows: Any) -> tuple[Array, Array, Array, Array]:
        """Each node's weight and scale, and there the means and sds of rows @ (the others). Rows may be sparse."""
        loadings = (rows @ self._normal.axes).T
        means = rows @ self._mean[:-1] + self._departures @ loadings
        return self._weights, self._scales, means, np.sqrt(self._variances @ np.square(loadings))

    def to_record(self) -> Fields:
        fields = {**self._normal._asdict(), **self._table._asdict()}
        return {"form": FORM, "seed": str(self._seed), "log_evidence": self._log_evidence, **fields}

    @classmethod
    @np.errstate(all="ignore")
    def from_record(cls, record: Record, dim: int) -> Self:
        record.require(dim > 1, "form", f"is {FORM}, which needs a coordinate beside the scale")
        p = dim - 1
        normal = GivenScale(
            record.array("centre", (p,)),
            record.array("axes", (p, p), order="K"),
            record.array("fixed_shares", (p,)),
            record.array("scaled_shares", (p,)),
            record.array("pulls", (p,)),
            record.number("reference"),
        )
        log_scales = record.array("log_scales", (None,))
        record.require(len(log_scales) > 1 and np.all(np.diff(log_scales) > 0), "log_scales", "must ascend")
        log_densities = record.array("log_densities", log_scales.shape)
        table = ScaleTable(log_scales, log_densities, record.integer("stride", 1, len(log_scales)))
        answer = cls(normal, table, records.read_log_evidence(record), record.seed("seed"))
        record.require(np.all(answer._variances > 0), "fixed_shares", "must give positive variances")
        record.require(np.isfinite(answer.mean).all() and np.isfinite(answer.sd).all(), "axes", "must give finite sds")
        return answer

    def _draws(self, scores: Array, probabilities: Array) -> Array:
        log_scales = self._table.quantiles(probabilities)
        return np.column_stack([self._normal.at(scores, log_scales), np.exp(log_scales)])

    def _sds(self, loadings: Array) -> Array:
        """Those of loadings @ u."""
        between = np.square(loadings @ self._departures.T) @ self._weights
        return np.sqrt(between + np.square(loadings) @ (self._weights @ self._variances))

    def _ends(self, loadings: Array, tail: float) -> Array:
        """The quantiles of loadings @ u less its mean, of shape (2, rows)."""
        used = self._weights > NEGLIGIBLE * tail
        means = loadings @ self._departures[used].T
        sds = np.sqrt(np.square(loadings) @ self._variances[used].T)
        shared = sds, self._weights[used], tail, tail_scores(tail)[0]
        return np.array([lower_quantiles(means, *shared), -lower_quantiles(-means, *shared)])
