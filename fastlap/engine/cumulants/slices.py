"""The higher derivatives that involve a family's own parameters, such as a dispersion.

Those parameters are the last coordinates. In whitened coordinates they depend on a few orthonormal axes e, and the rest
of the space holds them fixed. The rows give the derivatives within that rest. All the others are entries of the slices
T[e, ., .] and F[e, e, ., .], which are the first two differences of the Hessian along an axis. The gradient
of a multivariate t prior counts as one more parameter.
"""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.cumulants.third import ThirdDerivative, WithSlices


def axes_of(loadings: Array) -> Array:
    """Orthonormal rows that span these, by Gram and Schmidt's process."""
    orthonormal, triangle = np.linalg.qr(loadings.T)
    return (orthonormal * np.copysign(1, triangle.diagonal())).T


def holding_fixed(root: Array, axes: Array) -> Array:
    """The root of the covariance given the positions along these axes."""
    return root - (root @ axes.T) @ axes


class ParameterSlices:
    """The slices of a target at the centre of a Gaussian with the covariance root root'. The step is one sd.

    Unless that Gaussian is Laplace's, the target's `hessian` at the centre must be given.

    Attributes
    ----------
    axes
        Rows e that span the `loadings`, which give each parameter as a function of the whitened coordinates.
    trace
        Their part of the trace of T.
    marginal_trace
        The same, less the part by which integrating over the coefficients moves the parameters.
    squared_norm, fourth_trace
        Their parts of the sum of squares of T, and of the full trace of F.
    size
        The largest sum of squares of a slice of T, plus the largest trace of one of F. It bounds twice the relative
        error in the Gaussian's variance of a parameter.
    marginal_size
        The same where the sums over the coefficients are replaced by means. It is what remains once they have been
        integrated out.
    """

    def __init__(
        self, target: Target, centre: Array, root: Array, loadings: Array, hessian: Array | None = None
    ) -> None:
        self.axes = axes = axes_of(loadings)
        (count, dim), moves, cov = axes.shape, axes @ root.T, root @ root.T
        thirds, fourths, own_fourths = np.empty((count, dim, dim)), np.empty(count), np.empty(count)
        for k, move in enumerate(moves):
            ahead, behind = (_precision_at(target, centre + side * move) for side in (1, -1))
            thirds[k] = root.T @ (ahead - behind) @ root / 2
            ahead += behind
            fourths[k], own_fourths[k] = np.vdot(ahead, cov), np.vdot(moves @ ahead, moves)
        fourths -= 2 * (dim if hessian is None else -np.vdot(hessian, cov))
        own_fourths -= 2 * (count if hessian is None else -np.vdot(moves @ hessian, moves))
        fourths -= own_fourths

        # Each slice has blocks within the axes, across from them to the rest, and within the rest.
        along = axes @ thirds
        own = along @ axes.T
        across = along - own @ axes
        all_products, own_products, across_products = (_inner_products(block) for block in (thirds, own, across))
        rest_products = all_products - own_products - 2 * across_products

        across_trace = np.einsum("kki->i", across)
        self.trace = np.einsum("kii->k", thirds) @ axes + across_trace
        self.marginal_trace = np.einsum("kii->k", own) @ axes + across_trace
        self.squared_norm = float(np.trace(own_products + 3 * (across_products + rest_products)))
        self.fourth_trace = float(np.sum(own_fourths + 2 * fourths))
        share = 1 / max(dim - count, 1)
        self.size = _size(all_products, np.abs(own_fourths) + np.abs(fourths))
        self.marginal_size = _size(
            all_products - (1 - share) * rest_products, np.abs(own_fourths) + share * np.abs(fourths)
        )
        # In T[u, u, u], an entry with one index on the axes counts three times for its one slice, and one with two
        # counts three times for its two.
        mixed = axes.T @ (1.5 * across + own @ axes)
        self._matrices = 3 * thirds - mixed - mixed.transpose(0, 2, 1)

    def cubes(self, loadings: Array) -> Array:
        """Their part of T[u, u, u], for each row u."""
        return np.einsum("kij,ij,ik->i", loadings @ self._matrices, loadings, loadings @ self.axes.T)

    def added_to(self, rest: ThirdDerivative) -> ThirdDerivative:
        """The whole of T, given its part that holds the parameters fixed."""
        return WithSlices(rest, self.axes, self._matrices)


def _precision_at(target: Target, point: Array) -> Array:
    value, _, hessian = target(point, 2)
    return -hessian if np.isfinite(value) else np.full((len(point), len(point)), np.nan)


def _inner_products(matrices: Array) -> Array:
    flat = matrices.reshape(len(matrices), -1)
    return flat @ flat.T


def _size(products: Array, fourths: Array) -> float:
    return float(np.linalg.eigvalsh(products)[-1] + fourths.max()) if np.isfinite(products).all() else np.inf
