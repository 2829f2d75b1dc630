"""Small models on which a bound could go wrong, and their posteriors by quadrature in plain NumPy."""

import numpy as np
from scipy import special

import fastlap as fl
from support import reference

KINDS = ["plain", "separation", "leverage", "miscoded", "zero counts", "wide", "symmetric", "empty region", "spline"]


def regression(X, y, family, scale, trials=1):
    """The model, and its log posterior up to a constant at rows of points."""
    options = {"trials": trials} if family == "binomial" else {}

    def logp(points):
        eta = points @ X.T
        cumulants = trials * np.logaddexp(0, eta) if family == "binomial" else np.exp(np.minimum(eta, 600))
        return (y * eta - cumulants).sum(axis=1) - (points**2).sum(axis=1) / (2 * scale**2)

    return fl.GLM(X, y, family=family, prior=fl.priors.Normal(scale), intercept=False, **options), logp


def density(x, basis, scale, weight=1):
    nodes, weights = reference.gauss_rule(0, 1, panels=6)
    psi, sums = reference.design(basis, nodes), reference.design(basis, x).sum(axis=0)

    def logp(points):
        likelihood = points @ sums - len(x) * special.logsumexp(points @ psi.T, b=weights, axis=1)
        return weight * likelihood - (points**2).sum(axis=1) / (2 * scale**2)

    return fl.LogDensity(x, basis=basis, prior=fl.priors.Normal(scale), weights=np.full(len(x), weight)), logp


def hard_case(kind, rng):
    n, p, scale = rng.integers(5, 60), rng.integers(1, 3), rng.choice([0.3, 2.5, 10])
    repeats = rng.choice([1, 1, 30, 3000])
    if kind == "empty region":
        return density(rng.uniform(0.1, rng.uniform(0.4, 0.9), n), fl.bases.Cosine(p, (0, 1)), min(scale, 2), repeats)
    if kind == "spline":
        return density(rng.beta(2, 4, n), fl.bases.BSpline(2, (0, 1), degree=1), min(scale, 2), repeats)
    X = rng.normal(size=(1, 2) if kind == "wide" else (n, p))
    family = "binomial" if kind in ("separation", "symmetric") else rng.choice(["binomial", "poisson"])
    eta = X @ rng.normal(size=X.shape[1]) * (0.01 if kind == "miscoded" else 0.5)
    y = rng.binomial(repeats, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    if kind == "separation":
        y = repeats * (eta > 0)
    if kind in ("leverage", "miscoded"):
        X[0, -1], y[0] = rng.choice([-1, 1]) * (20 if kind == "leverage" else 99999), 0
    if kind == "zero counts":
        X[:, 0] = np.arange(n) < n / 3
        y[X[:, 0] == 1] = 0
    if kind == "symmetric":
        X, y = np.vstack([X, X]), np.append(y, repeats - y)
    return regression(X, y, str(family), scale, repeats)


class Quadrature:
    """On a grid that is fine at the mode and reaches 3000 sds. `z` is in Laplace's sds."""

    def __init__(self, lap, logp):
        dim = len(lap.mode)
        axis = np.linspace(-8, 8, 8001 if dim == 1 else 301)
        u = np.stack(np.meshgrid(*[axis] * dim), axis=-1).reshape(-1, dim)
        self.z = 2 * np.sinh(u) @ (np.eye(1) if dim == 1 else np.array([[0.8, 0.6], [-0.6, 0.8]]))
        self.points, squares = lap.mode + self.z @ lap.root.T, (self.z**2).sum(axis=1)
        log_volumes = np.log(2 * np.cosh(u) * (axis[1] - axis[0])).sum(axis=1)
        falls = logp(self.points) - logp(lap.mode[None])
        self.mass, gaussian = special.softmax(falls + log_volumes), special.softmax(log_volumes - squares / 2)
        self.deltas, self.radii = falls + squares / 2, np.sqrt(squares)
        self.tv = np.abs(self.mass - gaussian).sum() / 2
        self.symmetric_tv = np.abs((self.mass + self.mass[::-1]) / 2 - gaussian).sum() / 2
        self.evidence_error = special.logsumexp(falls + log_volumes) - dim * np.log(2 * np.pi) / 2
        self.mean = self.mass @ self.points
