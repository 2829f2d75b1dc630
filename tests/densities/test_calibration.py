"""A quick part of benchmarks/calibration/densities.py."""

import numpy as np
import pytest

from benchmarks.calibration import densities


@pytest.mark.parametrize(
    ("kind", "n", "samples"),
    [
        ("Poisson(0.1)", 3000, 200),
        ("Negative binomial visits", 100, 150),
        ("Ratings 1 to 5", 100, 200),
        ("Normal rounded to a third of its sd", 3000, 40),
        ("Gamma with 68% zeros", 3000, 40),
        ("Sampling: large x ten times as often", 3000, 40),
        ("Sampling: counts, by size", 3000, 100),
    ],
)
def test_default_intervals_cover(kind, n, samples):
    """To within three binomial errors. A discrete law's quantiles may cover more often."""
    for question, held in densities.coverage(kind, n, samples).items():
        error = np.sqrt(0.95 * 0.05 / samples)
        assert held.mean() > 0.95 - 3 * error, question
        assert question == "quantiles" or held.mean() <= 0.95 + 3 * error, question
