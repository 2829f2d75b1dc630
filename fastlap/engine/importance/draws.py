"""Draws from a proposal, with their importance weights."""

import math
from dataclasses import dataclass

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.lazy import cached_property
from fastlap._util.types import Array
from fastlap.engine.results.diagnostics import pareto_k
from fastlap.engine.results.laplace import Laplace

OUTLYING_DRAWS = 4  # two antithetic pairs, as many as a pilot is likely to have far along a ridge that it overlooks


@dataclass(eq=False)
class ImportanceDraws:
    """Draws on the internal scale, with the target's values and the proposal's log densities.

    The two draws of each antithetic pair are next to each other.
    """

    points: Array
    values: Array
    log_densities: Array
    controls: Array  # the weights that the proposal's normal part would have, whose mean is one
    by_products: Array | None = None  # from a MirroredTarget

    def joined(self, other: "ImportanceDraws") -> "ImportanceDraws":
        """These draws followed by others from the same proposal."""
        by_products = None
        if self.by_products is not None and other.by_products is not None:
            by_products = np.concatenate([self.by_products, other.by_products])
        return ImportanceDraws(
            np.concatenate([self.points, other.points]),
            np.concatenate([self.values, other.values]),
            np.concatenate([self.log_densities, other.log_densities]),
            np.concatenate([self.controls, other.controls]),
            by_products,
        )

    @cached_property
    def log_mass(self) -> float:
        """The log of the target's integral. The controls cancel the noise if the target is nearly normal."""
        log_ratios = self.values - self.log_densities
        peak = float(log_ratios.max())
        if not math.isfinite(peak):
            return -math.inf
        return peak + math.log(simd.exp(log_ratios - peak).sum() / self.controls.sum())

    @cached_property
    def weights(self) -> Array:
        """The normalised weights. They sum to one, unless no draw is in the support."""
        if self.log_mass == -math.inf:
            return np.zeros(len(self.values))
        weights = simd.exp(self.values - self.log_densities - self.log_mass)
        return weights / weights.sum()

    @cached_property
    def ess(self) -> float:
        """Kish's effective number of draws."""
        return 1 / float(self.weights @ self.weights) if self.weights.any() else 0.0

    @property
    def efficiency(self) -> float:
        """The effective draws as a share of all."""
        return self.ess / len(self.points)

    @property
    def efficiency_if_normal(self) -> float:
        """What the efficiency would be if the target were the proposal's normal part."""
        return float(self.controls.sum() ** 2 / (self.controls @ self.controls)) / len(self.controls)

    @cached_property
    def efficiency_of_bulk(self) -> float:
        """The efficiency once the few heaviest weights are cut to the next. It is low only if the bulk is missed."""
        cut = np.minimum(self.weights, np.partition(self.weights, -OUTLYING_DRAWS - 1)[-OUTLYING_DRAWS - 1])
        squares = float(cut @ cut)
        return float(cut.sum()) ** 2 / squares / len(cut) if squares else 0.0

    @cached_property
    def pareto_k(self) -> float:
        """The shape of the weights' upper tail. Their variance is finite if it is below one half."""
        return pareto_k(self.weights)

    def standard_error(self, terms: Array) -> Array:
        """The standard error of a sum along the last axis, whose terms have mean zero and come in antithetic pairs."""
        return np.sqrt(np.square(terms[..., ::2] + terms[..., 1::2]).sum(axis=-1))

    def describe(self) -> str:
        return f"{self.ess:.0f} effective draws of {len(self.weights)}, Pareto k {self.pareto_k:.2f}"

    def under(self, laplace: Laplace) -> tuple[Array, Array]:
        """The weights that Laplace's Gaussian would have, and the squared distances from its mode in its sds."""
        z = laplace.internal_precision.whiten(self.points - laplace.centre).T
        squares = np.einsum("ij,ij->j", z, z)
        log_ratios = -squares / 2 - self.log_densities
        ratios = np.exp(log_ratios - log_ratios.max())
        return ratios / ratios.sum(), squares
