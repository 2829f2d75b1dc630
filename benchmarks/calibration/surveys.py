"""How often a GLM's 95% intervals under sampling weights hold the coefficients of the population.

Arguments: the number of samples for each design and family, and a seed.
"""

import sys

import numpy as np

import fastlap as fl
from benchmarks.calibration.regressions import HIGH, LOW, respond

FAMILIES = ["gaussian", "binomial", "poisson", "negative_binomial"]
COEFFICIENTS = np.array([-0.5, 0.6, -0.4, 0.5])
POPULATION = 40  # times the sample


def unrelated(rng, X, y):
    return 1 / rng.uniform(500, 3000, len(y))


def widely_spread(rng, X, y):
    return rng.lognormal(0, 0.8, len(y))


def by_predictor(rng, X, y):
    return np.exp(0.7 * X[:, 0])


def oversampled_group(rng, X, y):
    return np.where(X[:, 2], 12, 1)


def by_outcome(rng, X, y):
    """As in a case-control study."""
    return np.where(y > np.quantile(y, 0.55), 6, 1)


DESIGNS = [unrelated, widely_spread, by_predictor, oversampled_group, by_outcome]


def covered(design, family, n, rng):
    """For each coefficient and any dispersion. Each row is sampled on its own, with a chance that the design sets."""
    X = rng.normal(size=(POPULATION * n, 3))
    X[:, 2] = X[:, 2] > 0.7
    y, _, dispersion = respond(family, COEFFICIENTS[0] + X @ COEFFICIENTS[1:], rng)
    chances = design(rng, X, y.astype(float))
    chances = np.minimum(n * chances / chances.sum(), 1)
    rows = rng.random(len(y)) < chances
    options = {"weights": 1 / chances[rows], "weight_kind": "sampling", "threads": 1}
    low, high = fl.glm(X[rows], y[rows], family=family, rng=rng, **options).interval().T
    truth = np.append(COEFFICIENTS, dispersion)
    return (low < truth) & (truth < high)


def main(count="200", seed="0"):
    print(f"| chance of being sampled | rows | {' | '.join(FAMILIES)} |   (any dispersion in brackets)")
    missed = False
    for design in DESIGNS:
        for n in (200, 2000):
            cells = []
            for family in FAMILIES:
                rng = np.random.default_rng([int(seed), DESIGNS.index(design), FAMILIES.index(family), n])
                shares = np.mean([covered(design, family, n, rng) for _ in range(int(count))], axis=0)
                cells.append(" ".join([f"{100 * shares[:4].mean():.1f}", *(f"({100 * s:.0f})" for s in shares[4:])]))
                missed |= not LOW <= shares[:4].mean() <= HIGH
            print(f"| {design.__name__.replace('_', ' ')} | {n} | {' | '.join(cells)} |", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
