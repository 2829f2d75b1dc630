"""The posterior mean of E[y] at each row, and its quantiles.

The mean needs only the first two moments of a row's linear predictor, if that is narrow or nearly normal. They take one
compiled pass, whichever method found the posterior. Any other row is averaged over the draws. So are all the rows if
the posterior is held as draws and that takes little time.
"""

import math
from typing import Any

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.util.order import quantiles
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.repeats import is_repeat
from fastlap._util.types import Array
from fastlap.engine.results.answers import Answer, Gaussian
from fastlap.regression.results.by_draw import means_by_draw
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.joint import HasLinear, Joint, joint_moments
from fastlap.regression.results.specification import Specification

# A skewness g moves the mean of E[y] by about g min(sd, 1)^2 / 6 of its own sd. Rows are averaged over the draws once
# g sd is past this, which keeps that under 0.06 for the most skewed direction, and far less for a usual one.
MOST_SKEWNESS_TIMES_SD = 0.4
# So they are past this sd, where an exponential's mean is set by a tail that the skewness of draws says little of.
MOST_SD = 1.5
# Averaging over the draws takes about 40 ms for this many multiplications, where an inverse link counts as LINK_WORK.
LITTLE_WORK = 2**28
LINK_WORK = 20
# A linear predictor of this size may come from a value that is refused, so the rows are then checked.
SUSPECT = math.sqrt(checks.LARGEST)
# This stands for an infinite E[y] in a quantile, since interpolating between infinite neighbours would give NaN.
LARGEST_MEAN = 1e308


class ExpectedResponse:
    """E[y] for one trial, under a posterior."""

    def __init__(self, specification: Specification, answer: Answer) -> None:
        self._specification = specification
        self._family = specification.family
        self._answer = answer
        self._p = specification.coefficient_count
        self._shape = specification.mean_shape

    def means(self, cases: Cases) -> Array:
        """Of shape (rows,), or (rows, categories)."""
        means = np.empty((cases.n, *self._shape))
        if self._takes_every_draw(cases.n):
            cases.check()
            for chunk in cases.chunks():
                means[chunk] = self._average_of_draws(cases, chunk, slice(None))
            return means
        coefficients = self._answer.mean[: self._p] if self._family.mean_is_eta else self._joint.coefficients
        has_offsets = cases.n and not is_repeat(cases.offsets, 0)
        wide_rows, suspects = {}, []

        def add_offsets(chunk: slice, eta: Array) -> None:
            low, high = simd.extremes(eta)
            if not -SUSPECT < low <= high < SUSPECT:
                suspects.append(chunk)
            if has_offsets:
                eta += cases.offsets[chunk]

        @np.errstate(all="ignore")
        def fill(chunk: slice) -> None:
            if self._family.mean_is_eta:
                cases.fill_product(chunk, coefficients, means[chunk])
                add_offsets(chunk, means[chunk])
                return
            products = cases.products(chunk, coefficients, 1 + self._shift_count)
            add_offsets(chunk, products[0])
            centres, sds = self._shifted_moments(products)
            if self._shift_count:
                means[chunk] = self._family.shifted_normal_mean(centres, sds)
            else:
                means[chunk] = self._family.normal_mean(centres[0], sds[0])
            wide_rows[chunk.start] = np.flatnonzero(self._are_wide(centres, sds))

        cases.for_each_chunk(fill)
        if suspects:
            cases.check()
        for chunk in cases.chunks():
            if len(wide := wide_rows.get(chunk.start, ())):
                means[chunk][wide] = self._average_of_draws(cases, chunk, wide)
        return means

    def interval(self, cases: Cases, tail: float) -> Array:
        """The quantiles `tail` and 1 - `tail`, along the first axis. The rows must have been checked."""
        ends = np.empty((2, cases.n, *self._shape))
        for chunk in cases.chunks():
            if isinstance(self._answer, HasLinear) and self._family.has_known_mean:
                eta = self._answer.linear(cases.dense_design(chunk), tail)[2]
                ends[:, chunk] = np.sort(self._family.mean(eta + cases.offsets[chunk]), axis=0)  # a link may fall
                continue
            points = self._answer.points
            for rows, means in means_by_draw(self._specification, points, cases.design(chunk), cases.offsets[chunk]):
                by_row = np.moveaxis(np.minimum(means, LARGEST_MEAN), 1, -1)
                found = quantiles(np.ascontiguousarray(by_row).reshape(-1, len(points)), [tail, 1 - tail])
                ends[:, chunk][:, rows] = found.reshape(2, *by_row.shape[:-1])
        return ends

    def _takes_every_draw(self, n: int) -> bool:
        if not self._family.has_known_mean and self._shifts(self._answer.mean[None]) is None:
            return True
        if self._family.mean_is_eta or isinstance(self._answer, HasLinear):
            return False
        return n * len(self._answer.points) * (self._p + LINK_WORK) <= LITTLE_WORK

    def _shifts(self, draws: Array) -> Array | None:
        return self._family.mean_shifts(self._family.parameters_in(draws, self._p))

    @cached_property
    def _joint(self) -> Joint:
        """The coefficients, and any shifts that the family's parameters add to eta."""
        if self._family.has_known_mean:
            return joint_moments(self._answer, self._p, lambda draws: draws[:, :0])
        return joint_moments(self._answer, self._p, lambda draws: np.asarray(self._shifts(draws)))

    @property
    def _shift_count(self) -> int:
        return len(self._joint.extras)

    def _shifted_moments(self, products: Array) -> tuple[Array, Array]:
        """The mean and the sd of eta plus each shift, of shape (shifts, rows)."""
        if not self._shift_count:
            return products[:1], np.sqrt(products[1:])
        root = self._joint.extras_root
        # The first shift is added before any square is taken, since most of its spread may cancel eta's.
        loadings, others = products[1:-1] + root[:, :1], root - root[:, :1]
        variances = 2 * others.T @ loadings
        variances += np.square(others).sum(axis=0)[:, None]
        variances += products[-1] + np.einsum("ij,ij->j", loadings, loadings)
        return products[0] + self._joint.extras[:, None], np.sqrt(np.maximum(variances, 0))

    def _are_wide(self, centres: Array, sds: Array) -> Array:
        """Where eta has a wall, its distance from zero is its unit."""
        widths = (sds / np.abs(centres) if self._family.walls else sds).max(axis=0)
        joint = self._joint
        of_shifts = np.max(joint.extras_skewness * np.linalg.norm(joint.extras_root, axis=0), initial=0)
        is_skewed = np.maximum(widths * joint.skewness, of_shifts) > MOST_SKEWNESS_TIMES_SD
        return is_skewed if isinstance(self._answer, Gaussian) else is_skewed | (widths > MOST_SD)

    def _average_of_draws(self, cases: Cases, chunk: slice, picked: Any) -> Array:
        design, offsets, points = cases.design(chunk)[picked], cases.offsets[chunk][picked], self._answer.points
        averages = np.empty((len(offsets), *self._shape))
        for rows, means in means_by_draw(self._specification, points, design, offsets):
            averages[rows] = self._family.average_of_draws(means)
        return averages
