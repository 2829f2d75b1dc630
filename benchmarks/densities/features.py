"""Which laws have features that a sample can show. The rule looks at the law alone, and at no estimator.

A law is blurred by normal noise, just enough to change its density by FACTOR somewhere in the range on which bands are
judged. That wipes out its sharpest feature of that size. A sample shows the feature if the most powerful test, which
knows both densities, tells the law from its blur at the customary level and power.

python -m benchmarks.densities.features
"""

import numpy as np
from scipy import special

from benchmarks.densities.laws import HELD_OUT, TUNING

JUDGED = np.linspace(0.03, 0.97, 100)  # where bands are judged, as probabilities
FACTOR = 1.5  # about the half-width of a simultaneous band from 100 values
TEST_LEVEL, LEAST_POWER = 0.05, 0.8
BLURS = np.geomspace(1e-3, 10, 150)  # the sds that are tried, over the interquartile range
GRID_POINTS, TESTS = 1500, 10_000


def blurred(law, sd):
    """The density of the law plus normal noise. The law is taken as uniform within each cell of a fine grid."""
    edges = law.grid(GRID_POINTS)
    jumps = np.diff(np.diff(law.cdf(edges)) / np.diff(edges), prepend=0, append=0)
    return lambda x: np.maximum(special.ndtr((x[:, None] - edges) / sd) @ jumps, np.finfo(float).tiny)


def least_blur(law):
    x, spread = law.ppf(JUDGED), np.ptp(law.ppf([0.25, 0.75]))
    blurs = (blurred(law, sd) for sd in spread * BLURS)
    return next(blur for blur in blurs if np.abs(np.log(blur(x) / law.pdf(x))).max() > np.log(FACTOR))


def power(law, n):
    """By simulation from the law. Weighting those samples by their likelihood ratios gives the level under the blur."""
    x = law.ppf((np.arange(GRID_POINTS) + 0.5) / GRID_POINTS)
    log_ratios = np.log(law.pdf(x) / least_blur(law)(x))
    statistics = np.sort(np.random.default_rng(0).choice(log_ratios, (TESTS, n)).sum(axis=1))[::-1]
    return np.mean(np.exp(-statistics).cumsum() / TESTS <= TEST_LEVEL)


def shows_its_features(law, n):
    return power(law, n) >= LEAST_POWER


if __name__ == "__main__":
    for name, law in (TUNING | HELD_OUT).items():
        print(f"| {name} | {power(law, 100):.2f} |", flush=True)
