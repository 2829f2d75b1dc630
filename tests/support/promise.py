"""Holds `fit` to its promise."""

from scipy import stats

import fastlap as fl


def assert_promise(model, exact, runs, **options):
    fits = [fl.fit(model, rng=seed, progress=False, **options) for seed in range(runs)]
    assert sum(exact.error(fit) > 1 for fit in fits) <= stats.binom.ppf(0.99, runs, 0.05)
    return fits[0]
