"""The higher derivatives of a multivariate t's log density, -c log(1 + q) for a quadratic q.

Its third derivative is zero in the directions that leave q level, so a slice along its gradient holds all of it. Its
fourth derivative in those directions is that of c q^2 / 2, with q scaled to be zero at the point.
"""

from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array


class RadialTerm(NamedTuple):
    """The `exponent` c, and the term's derivatives in the first coordinates at a point."""

    exponent: float
    gradient: Array
    hessian: Array

    def fourth_order(self, root: Array) -> tuple[float, float]:
        """The size and the full trace of minus its fourth derivative, in the level directions that `root` whitens."""
        curvature = root.T @ self.hessian @ root
        trace, norm = abs(np.trace(curvature)), np.linalg.norm(curvature)
        return float(norm * (trace + 2 * norm) / self.exponent), float(-(trace**2 + 2 * norm**2) / self.exponent)
