"""Models whose marginal likelihood is known exactly, and how often `empirical_bayes`'s intervals and bands hold it."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import fastlap as fl

DATA = Path(__file__).parents[1] / "examples" / "data"
# By quadrature: the optimum, log m there, and its second derivative in log df.
FINNEY_PEAKS = {"original": (0.48693, -18.179404, -4.94), "removed": (1.71256, -11.202597, -0.89)}


class Known(NamedTuple):
    """`log_marginal` takes the estimated optimum to the exact curve at `h`. `means` are those of the vectorised `g`."""

    model: fl.GLM
    optimum: np.ndarray
    h: np.ndarray
    log_marginal: object
    g: object = None
    means: np.ndarray | None = None


def finney_data(version="original"):
    volume, rate, y = np.loadtxt(DATA / "finney.csv", delimiter=",", skiprows=1).T
    kept = np.delete(np.arange(39), [3, 17] if version == "removed" else [])
    X = np.column_stack([np.ones(39), np.log(volume), np.log(rate)])[kept]
    return X, y[kept], 1e4 * np.linalg.inv(X.T @ X)


def finney(version="original", df=None):
    (X, y, scatter), (optimum, top, bend) = finney_data(version), FINNEY_PEAKS[version]
    family = fl.families.Robit(df or fl.Hyper(0.1, 100, fl.priors.Gamma(2, 0.1)))
    exact = np.genfromtxt(DATA / "finney_exact.csv", delimiter=",", names=True)
    known = Known(
        fl.GLM(X, y, family=family, prior=fl.priors.StudentT(3, scatter=scatter)),
        optimum,
        exact["df"],
        lambda found: exact[version] - top - bend * np.log(found / optimum) ** 2 / 2,
    )
    if version == "original":
        return known._replace(g=lambda v, d: special.stdtr(d, v @ X[3]), means=exact["fitted_row_4"])
    return known


def linear_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * 2 / np.sqrt(p)
    return X, X @ rng.normal(size=p) * 0.7 + rng.normal(size=n)


def linear_posterior(X, y, scales, sigmas):
    """The log evidence and the mean of the first coefficient, for each sigma."""
    variances, axes = np.linalg.eigh((X * scales**2) @ X.T)
    totals, turned = variances + np.reshape(sigmas, (-1, 1)) ** 2, y @ axes
    first = np.ravel(scales)[0] ** 2 * (turned / totals) @ (X[:, 0] @ axes)
    return -(np.log(totals) + turned**2 / totals).sum(axis=1) / 2, first


def _known(model, posterior, h):
    """`posterior` takes hyperparameters to the log evidence and the mean of the first coefficient."""
    options = {"xatol": 1e-9, "fatol": 1e-13}
    start = np.log(h[np.argmax([posterior(row)[0] for row in h])])
    best = optimize.minimize(lambda t: -posterior(np.exp(t))[0], start, method="Nelder-Mead", options=options)
    curve, means = np.transpose([posterior(row) for row in h])
    return Known(model, np.exp(best.x), h, lambda found: curve - posterior(found)[0], lambda v, _: v[:, 0], means)


def linear(n, p, sigma=1.0):
    """A prior scale. Without `sigma`, that is integrated over under its default prior."""
    X, y = linear_data(n, p)
    sigmas = np.geomspace(1e-6, 20, 3000) if sigma is None else np.array([sigma])

    def posterior(scale):
        log_evidences, firsts = linear_posterior(X, y, scale, sigmas)
        log_masses = log_evidences + np.log(sigmas) - sigmas / np.sqrt(np.mean(y**2))
        return special.logsumexp(log_masses), special.softmax(log_masses) @ firsts

    prior = fl.priors.Normal(fl.Hyper(1e-3, 100))
    model = fl.GLM(X, y, family=fl.families.Gaussian(sigma), prior=prior, intercept=False)
    return _known(model, posterior, np.geomspace(0.1, 3, 15))


def grouped(n=80, p=20):
    """sigma, and a scale for each half of the coefficients."""
    X, y = linear_data(n, p)
    prior = fl.priors.Normal([fl.Hyper(0.05, 20)] * (p // 2) + [fl.Hyper(0.05, 20)] * (p // 2))
    model = fl.GLM(X, y, family=fl.families.Gaussian(fl.Hyper(0.1, 10)), prior=prior, intercept=False)
    h = np.exp(np.random.default_rng(1).normal([0, -0.4, -0.4], [0.1, 0.3, 0.3], (15, 3)))
    return _known(model, lambda row: np.ravel(linear_posterior(X, y, np.repeat(row[1:], p // 2), row[0])), h)


def holds(known, eb):
    """For the region, the pointwise band on average, the simultaneous band, and the band of a sensitivity curve."""
    truth = known.log_marginal(eb.optimum)
    (low, high), (lowest, highest) = eb.band(known.h), eb.band(known.h, simultaneous=True)
    pointwise = ((low <= truth) & (truth <= high))[np.isfinite(high)].mean()
    curve = known.g and eb.sensitivity(known.g, known.h, vectorized=True)
    sensitivity = np.all((curve.low <= known.means) & (known.means <= curve.high)) if curve else np.nan
    return np.all(eb.in_region(known.optimum)), pointwise, np.all((lowest <= truth) & (truth <= highest)), sensitivity


STUDIES = [
    ("Finney", finney, {}),
    ("Finney, by Miller, 2000 draws a chain", finney, {"method": "iwmde", "draws": 2000}),
    ("Finney, outliers removed", lambda: finney("removed"), {}),
    ("Linear, 60 x 150", lambda: linear(60, 150), {}),
    ("Linear, 60 x 20, sigma inferred", lambda: linear(60, 20, None), {}),
    ("The same by IWMDE", lambda: linear(60, 20, None), {"method": "iwmde"}),
    ("Linear, 30 x 40, sigma inferred", lambda: linear(30, 40, None), {}),
    ("Linear, 80 x 20, sigma and two scales", grouped, {}),
]


def main(runs="100", *rows):
    """The arguments are the number of runs, and then any rows to keep to, counted from zero."""
    print("| Model | Maximiser | Pointwise | Simultaneous | Sensitivity | Sd of the maximiser |")
    for label, build, options in [STUDIES[int(row)] for row in rows] or STUDIES:
        known, held, optima = build(), [], []
        for seed in range(int(runs)):
            eb = fl.empirical_bayes(known.model, rng=seed, progress=False, **options)
            held, optima = [*held, holds(known, eb)], [*optima, eb.optimum]
        shares = " | ".join(f"{share:.0%}" for share in np.mean(held, axis=0))
        spread = np.max(np.std(optima, axis=0) / known.optimum)
        print(f"| {label} | {shares} | {spread:.2%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
