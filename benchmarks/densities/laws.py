"""The true densities of the comparison. None of the laws in HELD_OUT was used to tune the estimator."""

import numpy as np
from scipy import stats


class Mixture:
    """Of (weight, frozen SciPy law) pairs."""

    def __init__(self, *parts):
        weights, self.laws = zip(*parts, strict=True)
        self.weights = np.array(weights) / sum(weights)

    def pdf(self, x):
        return self.weights @ [law.pdf(x) for law in self.laws]

    def cdf(self, x):
        return self.weights @ [law.cdf(x) for law in self.laws]

    def ppf(self, q):
        grid = self.grid(4000)
        return np.interp(q, self.cdf(grid), grid)

    def grid(self, size):
        """About `size` points that resolve every part, out to its far tails."""
        tail = np.geomspace(1e-6, 0.02, 30)
        q = np.concatenate([tail, np.linspace(0.02, 0.98, size // (2 * len(self.laws))), 1 - tail])
        points = np.concatenate([law.ppf(q) for law in self.laws])
        low, high = np.quantile(points, [0.02, 0.98])
        edges = [end for law in self.laws for end in law.support() if np.isfinite(end)]
        points = np.append(points, np.add.outer(edges, np.outer([-1, 1], np.geomspace(1e-7, 0.3, 60))))
        return np.union1d(points, np.linspace(low - (high - low) / 4, high + (high - low) / 4, size // 2))

    def sample(self, n, rng):
        counts = rng.multinomial(n, self.weights)
        parts = [law.rvs(count, random_state=rng) for law, count in zip(self.laws, counts, strict=True)]
        return rng.permutation(np.concatenate(parts))


def normals(*parts):
    return Mixture(*((weight, stats.norm(mean, sd)) for weight, mean, sd in parts))


def single(law):
    return Mixture((1, law))


# Marron and Wand (1992), "Exact mean integrated squared error", table 1.
MARRON_WAND = {
    "Gaussian": normals((1, 0, 1)),
    "Skewed": normals((1, 0, 1), (1, 1 / 2, 2 / 3), (3, 13 / 12, 5 / 9)),
    "Strongly skewed": normals(*((1, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8))),
    "Kurtotic": normals((2, 0, 1), (1, 0, 0.1)),
    "Outlier": normals((1, 0, 1), (9, 0, 0.1)),
    "Bimodal": normals((1, -1, 2 / 3), (1, 1, 2 / 3)),
    "Separated bimodal": normals((1, -1.5, 0.5), (1, 1.5, 0.5)),
    "Skewed bimodal": normals((3, 0, 1), (1, 1.5, 1 / 3)),
    "Trimodal": normals((9, -1.2, 0.6), (9, 1.2, 0.6), (2, 0, 0.25)),
    "Claw": normals((5, 0, 1), *((1, k / 2 - 1, 0.1) for k in range(5))),
    "Double claw": normals((0.49, -1, 2 / 3), (0.49, 1, 2 / 3), *((1 / 350, (k - 3) / 2, 0.01) for k in range(7))),
    "Asymmetric claw": normals((0.5, 0, 1), *((2.0 ** (1 - k) / 31, k + 0.5, 2.0**-k / 10) for k in range(-2, 3))),
    "Asymmetric double claw": normals(
        *((0.46, 2 * k - 1, 2 / 3) for k in range(2)),
        *((1 / 300, -k / 2, 0.01) for k in range(1, 4)),
        *((7 / 300, k / 2, 0.07) for k in range(1, 4)),
    ),
    "Smooth comb": normals(*((2 ** (5 - k), (65 - 96 / 2**k) / 21, 32 / 63 / 2**k) for k in range(6))),
    "Discrete comb": normals(
        *((2 / 7, (12 * k - 15) / 7, 2 / 7) for k in range(3)), *((1 / 21, 2 * k / 7, 1 / 21) for k in range(8, 11))
    ),
}
OTHERS = {
    "Gamma(3)": single(stats.gamma(3)),
    "Lognormal": single(stats.lognorm(1)),
    "Exponential": single(stats.expon()),
    "Student t(3)": single(stats.t(3)),
    "Cauchy": single(stats.cauchy()),
    "Laplace": single(stats.laplace()),
    "Triangle": single(stats.triang(0.3)),
    "Beta(2, 5)": single(stats.beta(2, 5)),
}
HELD_OUT = {
    "Gumbel": single(stats.gumbel_r()),
    "Logistic": single(stats.logistic()),
    "Weibull(1.5)": single(stats.weibull_min(1.5)),
    "Inverse gamma(2)": single(stats.invgamma(2)),
    "Sharp cusp": single(stats.gennorm(0.6)),
    "Two Laplaces": Mixture((2, stats.laplace(0, 1)), (1, stats.laplace(3, 0.3))),
    "Two steps": Mixture((1, stats.uniform(0, 4)), (1, stats.uniform(1, 1))),
    "Spike on a t(4)": Mixture((9, stats.t(4)), (1, stats.norm(1.5, 0.03))),
    "Three gammas": Mixture((3, stats.gamma(4, 0, 0.3)), (2, stats.gamma(30, 0, 0.15)), (1, stats.gamma(20, 0, 0.6))),
}
TUNING = MARRON_WAND | OTHERS
