"""Samples and checks that the tests of densities share."""

import numpy as np
from scipy import signal, stats

import fastlap as fl

FEW = np.array([0.05, 0.12, 0.2, 0.24, 0.31, 0.45])  # so few that the posterior is skewed


BASIS = fl.bases.Cosine(2, (0, 1))
AGES = stats.gamma(9, scale=4.5)


def heaped(x, steps, shares, rng):
    """Each value rounded to one of these steps at random. Zero leaves it exact."""
    step = rng.choice(steps, len(x), p=shares)
    return np.where(step > 0, np.round(x / np.maximum(step, 1e-9)) * step, x)


def quick(x, **options):
    """The density at the mode does not depend on the method."""
    return fl.density(x, method="laplace", **options)


def modes(fit, low, high):
    grid = np.linspace(low, high, 2000)
    return grid[signal.find_peaks(fit.pdf(grid))[0]]


def assert_holds(fit, law, x):
    low, high = fit.band(x, level=0.999, simultaneous=True)
    assert np.all((low < law.pdf(x)) & (law.pdf(x) < high))
