"""Smooth functions in order of frequency that, unlike cosines, begin with a line and a parabola."""

import functools
import math

import numpy as np
from numpy.polynomial import legendre

from fastlap._util.types import Array
from fastlap.bases.axes import Space
from fastlap.bases.combined import Combined
from fastlap.bases.dense import Legendre
from fastlap.bases.rules import Nodes, gauss

# The map of the nodes adds a quadrature error of about this over nodes^4. A larger error would buy more even nodes.
MAP_ERROR = 4.0
# Only this middle share of the eigenfunctions' range is used. They swell at its ends, and their products far more so
# in the corners.
USED_SHARE = 0.85
# A polynomial needs pi / 2 degrees for each half wave, and some more for its error to fall away.
DEGREES_PER_FUNCTION = 1.75
EXTRA_DEGREES = 8


class Waves(Combined):
    """The orthonormal eigenfunctions of the integrated squared third derivative. They are polynomials, to rounding.

    The j-th has j zeros. Cosines would be flat at both ends, and Legendre's functions resolve least in the middle.
    """

    def __init__(self, size: int, axis: Space) -> None:
        combinations = _eigenfunctions(size)
        super().__init__(Legendre(len(combinations), axis), combinations)

    def factor_rule(self, nodes: int) -> Nodes:
        """Gauss's rule, evened out by the map of Kosloff and Tal-Ezer (1993). It would crowd the ends otherwise."""
        points, weights = gauss(nodes)
        stretch = 1 / math.cosh(-math.log(MAP_ERROR / (nodes + 2) ** 4) / (2 * nodes))
        sines = stretch * (2 * points - 1)
        weights = weights / np.sqrt(1 - sines**2)
        return (1 + np.arcsin(sines) / math.asin(stretch)) / 2, weights / weights.sum()

    def in_words(self) -> str:
        return f"{self.size} waves"

    def __repr__(self) -> str:
        return f"{self.size} waves on {self.axis}"


@functools.lru_cache(maxsize=64)
def _eigenfunctions(size: int) -> Array:
    """The Legendre coefficients of each wave, as columns.

    After the line and the parabola, the eigenfunctions are the singular vectors of integrating three times.
    """
    degree = int(DEGREES_PER_FUNCTION * size) + EXTRA_DEGREES
    norms = np.sqrt(2 * np.arange(degree + 1) + 1)
    integrals = legendre.legint(np.diag(norms[:-3]), 3) / norms[:, None]
    combinations = np.eye(degree, size)
    combinations[2:, 2:] = np.linalg.svd(integrals[3:])[0][:, : max(size - 2, 0)]

    # Stretch the middle of the range over all of it, and project back onto the polynomials by quadrature.
    points, weights = gauss(degree + 1)
    whole = legendre.legvander(2 * points - 1, degree) * norms
    middle = legendre.legvander(USED_SHARE * (2 * points - 1), degree) * norms
    return whole[:, 1:].T * weights @ middle[:, 1:] @ combinations
