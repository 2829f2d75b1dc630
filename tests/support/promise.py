"""Holds `fit` to its promise.

An error is a run's worst one, as a share of its tolerance, so that above one it is a miss. A sampler stops once its
Monte Carlo errors give a miss a chance of 2.5%. The widest that allows is one normal estimate whose tolerance is 2.24
standard errors, since that chance shared among several estimates makes a large miss rarer. So the misses are at most
binomial in number, and no larger than that normal law's tail allows.
"""

import numpy as np
from scipy import stats

import fastlap as fl

CHANCE_OF_A_MISS = 0.025
FALSE_ALARM = 0.005  # the chance that a sampler which is just at its limit fails each of the two checks


def assert_errors_keep_promise(errors):
    """Of 4 runs, one may miss, by up to 1.44 times its tolerance. Of 40 runs, four may, by up to 1.71 times."""
    errors = np.asarray(errors)
    most_misses = stats.binom.isf(FALSE_ALARM, len(errors), CHANCE_OF_A_MISS)
    largest = stats.norm.isf(FALSE_ALARM / len(errors) / 2) / stats.norm.isf(CHANCE_OF_A_MISS / 2)
    assert errors.max() <= largest, f"Run {errors.argmax()} is off by {errors.max():.2f} tolerances."
    assert np.sum(errors > 1) <= most_misses, f"Of {len(errors)} runs, these missed: {errors[errors > 1]}."


def assert_promise(model, exact, runs, **options):
    """Fit with this many seeds, compare with the exact posterior, and return the first fit."""
    fits = [fl.fit(model, rng=seed, progress=False, **options) for seed in range(runs)]
    assert_errors_keep_promise([exact.error(fit) for fit in fits])
    return fits[0]
