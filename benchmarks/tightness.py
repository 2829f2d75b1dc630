"""The bounds of `accuracy` beside its estimate of the true distance, as n and p grow."""

import numpy as np
from scipy import special

import fastlap as fl


def logistic(n, p, rng):
    """An intercept and normal predictors. Past 10,000 rows, each has several trials."""
    X, trials = rng.normal(size=(min(n, 10**4), p - 1)), max(1, n // 10**4)
    y = rng.binomial(trials, special.expit(X @ rng.normal(size=p - 1) / np.sqrt(p) - 0.5))
    return fl.GLM(X, y, family="binomial", trials=trials, prior=fl.priors.Normal(2.5))


def density(n, p, rng):
    return fl.LogDensity(rng.beta(1.2, 1.2, n), basis=fl.bases.Cosine(p, (0, 1)), prior=fl.priors.Sobolev(4, 8**8 / n))


def main():
    rng = np.random.default_rng(0)
    print("| Model | p | n | `tv` | `bound` | `certified_bound` | `paper_bound` |")
    for kind, p in [(logistic, 2), (logistic, 20), (density, 32)]:
        for n in (10**2, 10**4, 10**6):
            found = fl.accuracy(fl.laplace(kind(n, p, rng)), rng=rng)
            values = found.tv, found.bound, found.certified_bound, found.paper_bound
            print(f"| {kind.__name__} | {p} | {n:,} |", *(f"{value:.2g} |" if value else "None |" for value in values))


if __name__ == "__main__":
    main()
