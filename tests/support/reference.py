"""Plain NumPy and SciPy versions of what the compiled code computes. They share no code with it."""

import numpy as np
from scipy import special
from scipy.interpolate import BSpline

import fastlap as fl


def design(basis, x):
    low, high = basis.bounds
    u = (np.asarray(x, dtype=float) - low) / (high - low)
    j = np.arange(1, basis.size + 1)
    if isinstance(basis, fl.bases.Cosine):
        return np.sqrt(2) * np.cos(np.pi * np.outer(u, j))
    if isinstance(basis, fl.bases.Fourier):
        angles = 2 * np.pi * np.outer(u, (j + 1) // 2)
        return np.sqrt(2) * np.where(j % 2, np.cos(angles), np.sin(angles))
    if isinstance(basis, fl.bases.Legendre):
        return np.sqrt(2 * j + 1) * special.eval_legendre(j, 2 * u[:, None] - 1)
    if isinstance(basis, fl.bases.BSpline):
        knots = np.arange(-basis.degree, basis.size + 1) / (basis.size - basis.degree)
        return BSpline.design_matrix(u, knots, basis.degree).toarray()
    return basis.function(np.asarray(x, dtype=float))


def log_partition(psi, v, weights):
    heights = psi @ v
    phi = special.logsumexp(heights, b=weights)
    mass = weights * np.exp(heights - phi)
    mean = mass @ psi
    return phi, mean, (psi - mean).T @ (mass[:, None] * (psi - mean))


def gauss_rule(low, high, panels=720):
    """Nodes, and weights that sum to one."""
    roots, weights = np.polynomial.legendre.leggauss(12)
    u = (np.arange(panels)[:, None] + (roots + 1) / 2).ravel() / panels
    return low + (high - low) * u, np.tile(weights, panels) / (2 * panels)


def penalised_mle(basis, x, precision, panels=720):
    """The mode and the posterior precision there, by damped Newton steps on a very fine rule."""
    points, weights = gauss_rule(*basis.bounds, panels)
    psi, sums, v = design(basis, points), design(basis, x).sum(axis=0), np.zeros(basis.size)

    def objective(v):
        return sums @ v - len(x) * special.logsumexp(psi @ v, b=weights) - v @ precision @ v / 2

    for _ in range(300):
        _, mean, cov = log_partition(psi, v, weights)
        gradient, curvature = sums - len(x) * mean - precision @ v, len(x) * cov + precision
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 1e-12:
            return v + step, curvature
        while step @ gradient > 1e-4 and objective(v + step) < objective(v):
            step /= 2
        v = v + step
    raise AssertionError("the reference did not converge")


class GridPosterior:
    """The posterior of a log-density model with two coefficients and a diagonal normal prior, by quadrature."""

    def __init__(self, basis, x, scale, reach=11, size=401):
        mode, precision = penalised_mle(basis, x, np.eye(2) / scale**2)
        sds = np.sqrt(np.diag(np.linalg.inv(precision)))
        self.axes = [centre + sd * np.linspace(-reach, reach, size) for centre, sd in zip(mode, sds, strict=True)]
        self.points = np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(-1, 2)
        nodes, weights = gauss_rule(*basis.bounds, panels=8)
        self.phi = special.logsumexp(self.points @ design(basis, nodes).T, b=weights, axis=1)
        low, high = basis.bounds
        log_joint = self.points @ design(basis, x).sum(axis=0) - len(x) * (self.phi + np.log(high - low))
        log_joint -= (self.points**2).sum(axis=1) / (2 * scale**2) + np.log(2 * np.pi * scale**2)
        self.log_evidence = special.logsumexp(log_joint) + np.log(np.prod(2 * reach * sds / (size - 1)))
        self.mass = special.softmax(log_joint)
        self.mean = self.mass @ self.points
        self.sd = np.sqrt(self.mass @ (self.points - self.mean) ** 2)

    def interval(self, level=0.95):
        grid = self.mass.reshape(len(self.axes[0]), -1)
        margins = grid.sum(axis=1), grid.sum(axis=0)
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.array(
            [np.interp(tails, m.cumsum() - m / 2, axis) for m, axis in zip(margins, self.axes, strict=True)]
        )

    def quantiles(self, values, probabilities):
        order = np.argsort(values)
        return np.interp(probabilities, self.mass[order].cumsum(), values[order])


def central_differences(function, v, step=1e-5):
    return np.array([(function(v + move) - function(v - move)) / (2 * step) for move in step * np.eye(len(v))])
