"""Importance sampling from a mixture with heavy tails."""

import contextlib
import math
from dataclasses import dataclass, fields

import numpy as np

from fastlap._core import simd
from fastlap._core.target import Target
from fastlap._lazy import cached_property
from fastlap._types import Array
from fastlap.inference.components import Component, finite_values, log_sum
from fastlap.inference.mode import Mode, shares
from fastlap.models.pairs import Pairs
from fastlap.results.diagnostics import pareto_k
from fastlap.results.laplace import Laplace


def _values_outwards(target: Target, points: Array, log_densities: Array) -> Array:
    """The farthest draws are thousands of sds out, where a user's function may fail. That is passed on unless the
    draws just inside them already have no weight.
    """
    with contextlib.suppress(Exception):
        return finite_values(target, points)
    values, order = np.full(len(points), -np.inf), np.argsort(-log_densities)
    last = order[:0]
    for band in np.split(
        order, (len(order) * (1 - 0.6 ** np.arange(1, math.log(len(order) / 4, 1 / 0.6)))).astype(int)
    ):
        try:
            values[band], last = finite_values(target, points[band]), band
        except Exception:
            log_ratios = values - log_densities
            if not len(last) or log_ratios[last].max() > log_ratios.max() - 20:
                raise
            break
    return values


class Proposal:
    def __init__(self, components: list[Component], portions: Array) -> None:
        self._components, self._portions = components, portions / portions.sum()

    @classmethod
    def around(cls, modes: list[Mode]) -> "Proposal":
        """A light mode gets more than its share, since it may be far out, and hold much of the variance."""
        return cls([Component(mode.centre, mode.factor) for mode in modes], shares(modes) + 0.5 / len(modes))

    def draw(self, target: Target, size: int, rng: np.random.Generator, pairs: Pairs | None = None) -> "Weighed":
        """In pairs that mirror each other about their component's centre. `pairs` is a shorter way to the target."""
        if len(self._components) == 1:  # mirror images then have one density
            (component,) = self._components
            z = component.draw((size + 1) // 2, rng)
            normal, whole = component.log_densities(z)[:2].repeat(2, axis=1)
            points = _mirrored(component.centre, offsets := component.offsets(z))
            if pairs:
                values, log_partitions = pairs.evaluate(component.centre, offsets, points)
                return Weighed(points, values, whole, simd.exp(normal - whole), log_partitions)
        else:
            counts = zip(self._components, rng.multinomial((size + 1) // 2, self._portions), strict=True)
            points = np.concatenate([_mirrored(one.centre, one.offsets(one.draw(count, rng))) for one, count in counts])
            normal, whole, _ = log_sum(self._log_densities(points))
        return Weighed(points, _values_outwards(target, points, whole), whole, simd.exp(normal - whole))

    def adapted(self, draws: "Weighed") -> "Proposal":
        parts = self._parts(draws)
        components = [one.adapted(draws.points, part) for one, part in zip(self._components, parts, strict=True)]
        return Proposal(components, parts.sum(axis=1) / parts.sum() + 0.5 / len(parts))

    def with_ridges(self, target: Target, draws: "Weighed") -> "Proposal":
        """Itself, if no component finds any."""
        pairs = zip(self._components, self._parts(draws), strict=True)
        components = [one.with_ridges(target, draws.points, part) for one, part in pairs]
        return self if components == self._components else Proposal(components, self._portions)

    def mixed_with(self, other: "Proposal") -> "Proposal":
        return Proposal(self._components + other._components, np.append(self._portions, other._portions))

    def _parts(self, draws: "Weighed") -> Array:
        """Each component's part of the weights, truncated (Ionides 2008) so that one lucky draw cannot decide."""
        weights = np.minimum(draws.weights, len(draws.weights) ** -0.5)
        return weights * np.exp(self._log_densities(draws.points)[:, 1] - draws.log_densities)

    def _log_densities(self, points: Array) -> Array:
        each = np.array([one.log_densities(one.whiten(points)) for one in self._components])
        return each + np.log(self._portions)[:, None, None]


def _mirrored(centre: Array, offsets: Array) -> Array:
    """Rows, but with each coordinate contiguous, as most work on them goes one coordinate at a time."""
    return simd.mirrored(centre, offsets).T


@dataclass(eq=False)
class Weighed:
    """Draws on the internal scale, with the target's values and the proposal's log density. Mirror images adjoin."""

    points: Array
    values: Array
    log_densities: Array
    controls: Array  # the weights that the proposal's normal part would have, whose mean is one
    log_partitions: Array | None = None  # of a log density, if they were found on the way

    def joined(self, other: "Weighed") -> "Weighed":
        both = {f.name: [getattr(self, f.name), getattr(other, f.name)] for f in fields(self)}
        return Weighed(**{name: np.concatenate(parts) for name, parts in both.items() if parts[0] is not None})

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
        z = Component(laplace.centre, laplace.factor).whiten(self.points)
        squares = np.einsum("ij,ij->j", z, z)
        log_ratios = -squares / 2 - self.log_densities
        ratios = np.exp(log_ratios - log_ratios.max())
        return ratios / ratios.sum(), squares
