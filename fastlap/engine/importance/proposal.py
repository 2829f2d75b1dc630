"""Importance sampling from a mixture with heavy tails."""

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.importance.components import Component, finite_values, log_sum
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.mirrored import MirroredTarget
from fastlap.engine.laplace.local_gaussian import LocalGaussian, shares
from fastlap.errors import CatchUserError


def _values_outwards(target: Target, points: Array, log_densities: Array) -> Array:
    """The farthest draws are thousands of sds out, where a user's function may fail. That is passed on unless the
    draws just inside them already have no weight.
    """
    with CatchUserError():
        return finite_values(target, points)
    values, order = np.full(len(points), -np.inf), np.argsort(-log_densities)
    for done, i in enumerate(order):
        with CatchUserError() as caught:
            values[i] = finite_values(target, points[i : i + 1])[0]
        if caught.error is not None:
            log_ratios, last = values - log_densities, order[:done][-max(8, (len(order) - done) // 4) :]
            if not done or log_ratios[last].max() > log_ratios.max() - 20:
                raise caught.error
            break
    return values


class Proposal:
    def __init__(self, components: list[Component], portions: Array) -> None:
        self._components, self._portions = components, portions / portions.sum()

    @classmethod
    def around(cls, modes: list[LocalGaussian]) -> "Proposal":
        """A light mode gets more than its share, since it may be far out, and hold much of the variance."""
        return cls([Component(mode.centre, mode.precision) for mode in modes], shares(modes) + 0.5 / len(modes))

    def draw(
        self, target: Target, size: int, rng: np.random.Generator, mirrored: MirroredTarget | None = None
    ) -> ImportanceDraws:
        """In pairs that mirror each other about their component's centre. `mirrored` is a shorter way to the target."""
        if len(self._components) == 1:  # mirror images then have one density
            (component,) = self._components
            z = component.draw((size + 1) // 2, rng)
            normal, whole = component.log_densities(z)[:2].repeat(2, axis=1)
            points = _mirrored(component.centre, offsets := component.offsets(z))
            if mirrored:
                values, by_products = mirrored.evaluate(component.centre, offsets, points)
                return ImportanceDraws(points, values, whole, simd.exp(normal - whole), by_products)
        else:
            counts = zip(self._components, rng.multinomial((size + 1) // 2, self._portions), strict=True)
            points = np.concatenate([_mirrored(one.centre, one.offsets(one.draw(count, rng))) for one, count in counts])
            normal, whole, _ = log_sum(self._log_densities(points))
        return ImportanceDraws(points, _values_outwards(target, points, whole), whole, simd.exp(normal - whole))

    def adapted(self, draws: ImportanceDraws) -> "Proposal":
        parts = self._parts(draws)
        components = [one.adapted(draws.points, part) for one, part in zip(self._components, parts, strict=True)]
        return Proposal(components, parts.sum(axis=1) / parts.sum() + 0.5 / len(parts))

    def with_ridges(self, target: Target, draws: ImportanceDraws) -> "Proposal":
        """Itself, if no component finds any."""
        pairs = zip(self._components, self._parts(draws), strict=True)
        components = [one.with_ridges(target, draws.points, part) for one, part in pairs]
        return self if components == self._components else Proposal(components, self._portions)

    def mixed_with(self, other: "Proposal") -> "Proposal":
        return Proposal(self._components + other._components, np.append(self._portions, other._portions))

    def _parts(self, draws: ImportanceDraws) -> Array:
        """Each component's part of the weights, truncated (Ionides 2008) so that one lucky draw cannot decide."""
        weights = np.minimum(draws.weights, len(draws.weights) ** -0.5)
        return weights * np.exp(self._log_densities(draws.points)[:, 1] - draws.log_densities)

    def _log_densities(self, points: Array) -> Array:
        each = np.array([one.log_densities(one.whiten(points)) for one in self._components])
        return each + np.log(self._portions)[:, None, None]


def _mirrored(centre: Array, offsets: Array) -> Array:
    """Rows, but with each coordinate contiguous, as most work on them goes one coordinate at a time."""
    return simd.mirrored(centre, offsets).T
