"""The first two moments of a regression's coefficients, together with some functions of its family's parameters."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.results.answers import Answer, Gaussian

# The draws of a Gaussian answer's parameters. Their first two moments are exact, so few will do. It is not critical.
PARAMETER_DRAWS = 1000
# An excess kurtosis moves an average about as much as a skewness of this share of it, at the sds where either matters.
KURTOSIS_AS_SKEWNESS = 0.5


@runtime_checkable
class HasLinear(Protocol):
    """An answer that has the quantiles of its linear functions in closed form."""

    def linear(self, rows: Array, tail: float | None) -> tuple[Array, Array, Any]: ...


class Joint(NamedTuple):
    """In uncorrelated scores u and z of unit variance, the m `extras` and the coefficients are

        extras + u @ extras_root    and    coefficients[0] + [u, z] @ coefficients[1:].

    Roots lose half as many digits as a covariance does where columns are far from zero, or nearly collinear.
    `skewness` is the largest that was seen in the coefficients, as a measure of how far from normal they are. That of
    each extra is apart, since one that barely varies may be very skewed to no effect.
    """

    coefficients: Array
    extras: Array
    extras_root: Array
    skewness: float
    extras_skewness: Array


def joint_moments(answer: Answer, p: int, extras_of: Callable[[Array], Array]) -> Joint:
    """`extras_of` takes draws on the user's scale to shape (draws, m), and reads no coefficient before the last."""
    mean, root, skewness, extras = (
        _of_gaussian(answer, p, extras_of) if isinstance(answer, Gaussian) else _of_draws(answer, p, extras_of)
    )
    m = len(mean) - p
    root = np.vstack([root, np.zeros((max(m - len(root), 0), m + p))])
    return Joint(np.vstack([mean[m:], root[:, m:]]), mean[:m], root[:m, :m], skewness, _skewnesses(extras))


def _of_draws(answer: Answer, p: int, extras_of: Callable[[Array], Array]) -> tuple[Array, Array, float, Array]:
    """The mean and the triangular root of extras and coefficients; then a skewness, and the extras' deviations."""
    draws = np.hstack([extras_of(answer.points), answer.points[:, :p]])
    mean = draws[0] + (draws - draws[0]).mean(axis=0)
    deviations = draws - mean
    scores, root = np.linalg.qr(deviations)
    m = len(mean) - p
    skewness = max(_skewnesses(values[:, m:]).max(initial=0) for values in (deviations, scores))
    return mean, root / np.sqrt(len(draws)), skewness, deviations[:, :m]


def _of_gaussian(answer: Gaussian, p: int, extras_of: Callable[[Array], Array]) -> tuple[Array, Array, float, Array]:
    """The same, where only the extras need draws. Those are of the parameters alone, and need no pass over the data."""
    mean, root = answer.mean[:p], answer.laplace.root.T
    # By Cornish and Fisher, the quantiles at the scores -2 and 2 both lie half a skewness above the normal's.
    middles = answer.interval(NormalDist().cdf(-2))[:p].mean(axis=1)
    skewness = float(np.max(2 * np.abs(middles - mean) / answer.sd[:p]))
    m, k = extras_of(answer.mean[None]).shape[1], root.shape[1] - (p - 1)
    if not m:
        return mean, root[:, :p], skewness, np.zeros((1, 0))

    # What the extras read comes first, and so needs only k scores.
    root = _triangular_root(np.hstack([root[:, p - 1 :], root[:, :p]]))
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((PARAMETER_DRAWS // 2, k)))[0]
    scores = np.vstack([half, -half]) * np.sqrt(len(half))
    bounds = answer.laplace.coordinates.bounds
    # The quantiles at the scores -1 and 1 are the normal's, so the unconstrained mean is midway between them.
    centre = bounds.unconstrain("An interval", answer.interval(NormalDist().cdf(-1)).T).mean(axis=0)
    draws = np.tile(centre, (len(scores), 1))
    draws[:, p - 1 :] += scores @ root[:k, :k]
    extras = extras_of(bounds.constrain(draws))
    extras_mean = extras[0] + (extras - extras[0]).mean(axis=0)
    deviations = extras - extras_mean
    loadings = scores.T @ deviations / len(scores)
    unexplained = _triangular_root(deviations - scores @ loadings) / np.sqrt(len(scores))
    of_extras = np.vstack([loadings, np.zeros((p - 1, m)), unexplained])
    both = np.hstack([of_extras, np.vstack([root[:, k:], np.zeros((len(unexplained), p))])])
    return np.append(extras_mean, mean), _triangular_root(both), skewness, deviations


def _triangular_root(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, "r"))


def _skewnesses(deviations: Array) -> Array:
    """The size of each column's, or zero if it is constant. Heavy or light tails count too."""
    sds = np.sqrt(np.square(deviations).mean(axis=0))
    scores = deviations / np.where(sds > 0, sds, 1)
    squares = scores * scores
    skewnesses, kurtoses = (squares * scores).mean(axis=0), (squares * squares).mean(axis=0) - 3
    return np.where(sds > 0, np.maximum(np.abs(skewnesses), KURTOSIS_AS_SKEWNESS * np.abs(kurtoses)), 0)
