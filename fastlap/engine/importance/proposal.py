"""An importance proposal: a mixture with one heavy-tailed component for each mode."""

from typing import Self

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.importance.components import Component, log_sum
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.mirrored import MirroredTarget
from fastlap.engine.laplace.local_gaussian import LocalGaussian, shares
from fastlap.engine.laplace.probes import probe

# For each draw that goes by the modes' masses, this many are shared equally. A light mode needs more than its share,
# since it may be far out, and hold much of the variance.
EQUAL_PORTION = 0.5


class Proposal:
    """A mixture of `components`, whose weights are in proportion to `portions`."""

    def __init__(self, components: list[Component], portions: Array) -> None:
        self._components, self._portions = components, portions / portions.sum()

    @classmethod
    def around(cls, modes: list[LocalGaussian]) -> Self:
        components = [Component(mode.centre, mode.precision) for mode in modes]
        return cls(components, shares(modes) + EQUAL_PORTION / len(modes))

    def draw(
        self, target: Target, size: int, rng: np.random.Generator, mirrored: MirroredTarget | None = None
    ) -> ImportanceDraws:
        """Draw antithetic pairs, which mirror each other about their component's centre, and evaluate the target.

        `mirrored` is a shorter way to the target's values, which serves if there is one component.
        """
        pairs = (size + 1) // 2
        if len(self._components) == 1:  # the two draws of a pair then have the same density
            (component,) = self._components
            z = component.draw(pairs, rng)
            normal, whole = component.log_densities(z)[:2].repeat(2, axis=1)
            offsets = component.offsets(z)
            points = _both_sides(component.centre, offsets)
            if mirrored:
                values, by_products = mirrored.evaluate(component.centre, offsets, points)
                return ImportanceDraws(points, values, whole, simd.exp(normal - whole), by_products)
        else:
            counts = zip(self._components, rng.multinomial(pairs, self._portions), strict=True)
            batches = [_both_sides(one.centre, one.offsets(one.draw(count, rng))) for one, count in counts]
            points = np.concatenate(batches)
            normal, whole, _ = log_sum(self._log_densities(points))
        return ImportanceDraws(points, probe(target, points), whole, simd.exp(normal - whole))

    def adapted(self, draws: ImportanceDraws) -> "Proposal":
        """A proposal whose components and portions are moved towards what these draws show."""
        parts = self._split_weights(draws)
        components = [one.adapted(draws.points, part) for one, part in zip(self._components, parts, strict=True)]
        return Proposal(components, parts.sum(axis=1) / parts.sum() + EQUAL_PORTION / len(parts))

    def with_ridges(self, target: Target, relative_error: float, draws: ImportanceDraws) -> "Proposal":
        """A proposal that covers the thin tails that these draws lead to, or this one if there are none."""
        pairs = zip(self._components, self._split_weights(draws), strict=True)
        components = [one.with_ridges(target, relative_error, draws.points, part) for one, part in pairs]
        return self if components == self._components else Proposal(components, self._portions)

    def mixed_with(self, other: "Proposal", share: float = 0.5) -> "Proposal":
        """The mixture of the two, in which the other has this share."""
        portions = np.append((1 - share) * self._portions, share * other._portions)
        return Proposal(self._components + other._components, portions)

    def _split_weights(self, draws: ImportanceDraws) -> Array:
        """Each component's part of the weights, truncated (Ionides 2008) so that one lucky draw cannot decide."""
        weights = np.minimum(draws.weights, len(draws.weights) ** -0.5)
        if len(self._components) == 1:
            return weights[None]
        return weights * np.exp(self._log_densities(draws.points)[:, 1] - draws.log_densities)

    def _log_densities(self, points: Array) -> Array:
        """For each component, its three rows of log densities plus the log of its portion."""
        each = np.array([one.log_densities(one.whiten(points)) for one in self._components])
        return each + np.log(self._portions)[:, None, None]


def _both_sides(centre: Array, offsets: Array) -> Array:
    """A row for the centre plus and minus each column. Each coordinate is contiguous, as most work goes by those."""
    return simd.mirrored(centre, offsets).T
