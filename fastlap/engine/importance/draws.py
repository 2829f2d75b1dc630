"""Draws from a proposal, with their importance weights."""

import math
from dataclasses import dataclass, fields

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.lazy import cached_property
from fastlap._util.linalg import lower_inverse
from fastlap._util.types import Array
from fastlap.engine.results.diagnostics import pareto_k
from fastlap.engine.results.laplace import Laplace


@dataclass(eq=False)
class ImportanceDraws:
    """Draws on the internal scale, with the target's values and the proposal's log density. Mirror images adjoin."""

    points: Array
    values: Array
    log_densities: Array
    controls: Array  # the weights that the proposal's normal part would have, whose mean is one
    by_products: Array | None = None  # of a MirroredTarget

    def joined(self, other: "ImportanceDraws") -> "ImportanceDraws":
        both = {f.name: [getattr(self, f.name), getattr(other, f.name)] for f in fields(self)}
        return ImportanceDraws(**{name: np.concatenate(parts) for name, parts in both.items() if parts[0] is not None})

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
        """They sum to one, unless no draw is in the support."""
        if self.log_mass == -math.inf:
            return np.zeros(len(self.values))
        weights = simd.exp(self.values - self.log_densities - self.log_mass)
        return weights / weights.sum()

    @cached_property
    def ess(self) -> float:
        return 1 / float(self.weights @ self.weights) if self.weights.any() else 0.0

    @cached_property
    def pareto_k(self) -> float:
        return pareto_k(self.weights)

    def standard_error(self, terms: Array) -> Array:
        """Of the sum of terms with mean zero, along their last axis."""
        return np.sqrt(np.square(terms[..., ::2] + terms[..., 1::2]).sum(axis=-1))

    def describe(self) -> str:
        return f"{self.ess:.0f} effective draws of {len(self.weights)}, Pareto k {self.pareto_k:.2f}"

    def under(self, laplace: Laplace) -> tuple[Array, Array]:
        """The weights that Laplace's Gaussian would have, and the squared distances from its mode in its sds."""
        z = lower_inverse(laplace.factor) @ (self.points - laplace.centre).T
        squares = np.einsum("ij,ij->j", z, z)
        log_ratios = -squares / 2 - self.log_densities
        ratios = np.exp(log_ratios - log_ratios.max())
        return ratios / ratios.sum(), squares
