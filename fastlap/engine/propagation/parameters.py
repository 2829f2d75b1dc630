"""How the tilted laws respond to a family's own parameters, and so what the marginal posterior of those is.

The sites' log evidence F is that marginal. Its gradient is the mean of the log-likelihood's, which each tilted law
gives. Its Hessian is the mean of the log-likelihood's, plus the variance of the gradient. In a row's standard score z
that gradient is about a z + b (z^2 - 1) / 2, where a and b are the changes in the tilted mean and variance. So with the
rows' unit vectors u, its variance is |sum a u|^2 + |sum b u u'|^2 / 2.
"""

from collections.abc import Callable

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.propagation.sites import Tilted

# The step of the differences, in sds given the coefficients. It costs the gradient a sixtieth of the skewness, and is
# long enough that a change in the nodes of a quadrature does not show.
STEP = 0.3


def principal_axes(precision: Array) -> Array:
    """Rows that are each one sd long, and along which the parameters are independent given the coefficients."""
    curvatures, directions = np.linalg.eigh(precision)
    return (directions / np.sqrt(curvatures)).T


class Response:
    """Derivatives along each of the `axes`, with the Gaussian of the coefficients held fixed.

    `point` has the coefficients' mean and then the parameters. `tilted` has the rows' laws there, and `tilt` gives
    them at other parameters.

    Attributes
    ----------
    means, variances, skewnesses
        Those of each tilted law, with a row for each axis. The first two are a and b.
    gradient
        That of F, if the tilted laws have the Gaussian's moments.
    curvatures
        The mean second derivatives of the log-likelihood. The mixed ones are left at zero, as they are at the mode.
    """

    def __init__(
        self, target: Target, point: Array, axes: Array, tilted: Tilted, tilt: Callable[[Array], Tilted]
    ) -> None:
        count = len(axes)
        points = np.tile(point, (2 * count + 1, 1))
        points[1:, -count:] += STEP * np.vstack([axes, -axes])
        laws = np.array([tilt(moved[-count:])[:4] for moved in points[1:]])
        values = target.values(points)
        rises = values[1:] - values[0] + np.sum(laws[:, 0] - tilted.log_mass, axis=1)
        self.value = float(values[0])
        self.gradient = (rises[:count] - rises[count:]) / (2 * STEP)
        _, self.means, self.variances, self.skewnesses = (laws[:count] - laws[count:]).transpose(1, 0, 2) / (2 * STEP)
        own_variances = np.sum(self.means**2 + self.variances**2 / 2, axis=1)
        self.curvatures = np.diag((rises[:count] + rises[count:]) / STEP**2 - own_variances)

    def precision(self, through_means: Array, through_variances: Array) -> Array:
        """Minus the Hessian of F, given the inner products of the sums a u, and those of the sums b u u'."""
        return -(self.curvatures + through_means + through_variances / 2)
