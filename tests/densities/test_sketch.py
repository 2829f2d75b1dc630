"""The sketch of a sample, against the sorted sample itself."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastlap.densities.data.reading import read_sample
from fastlap.densities.data.sketch import CROWDED_SHARE, Sketch

SAMPLES = {
    "small": lambda rng: rng.normal(size=50),
    "several chunks": lambda rng: rng.normal(size=600_000),
    "heavy tails": lambda rng: rng.standard_cauchy(100_000) ** 3,
    "rounded": lambda rng: rng.lognormal(3, 2, 100_000).round(),
    "constant": lambda rng: np.full(10, 2.5),
}


def sketch_of(x, weights=None):
    return Sketch.of(read_sample(x, weights, None))


@pytest.mark.parametrize("case", SAMPLES)
def test_every_observation_is_at_a_value_or_hidden_after_one(case, rng):
    x = SAMPLES[case](rng)
    sketch, ordered = sketch_of(x), np.sort(x)
    below, up_to = (np.searchsorted(ordered, sketch.values, side) for side in ("left", "right"))
    assert_array_equal(sketch.ties, up_to - below)
    assert_array_equal(sketch.hidden, np.append(below[1:], len(x)) - up_to)
    assert sketch.total == len(x)
    assert sketch.hidden.max() <= CROWDED_SHARE * len(x)


def test_a_small_atom_among_many_exact_values_is_seen(rng):
    sketch = sketch_of(np.append(rng.normal(size=500_000), np.full(500, 0.123)))
    assert sketch.ties[sketch.values == 0.123] == [500]


def test_order_and_the_form_of_counts_do_not_matter(rng):
    x, counts = rng.normal(size=20_000), rng.integers(0, 4, 20_000)
    for weighted, repeated in zip(sketch_of(x, counts), sketch_of(rng.permutation(x.repeat(counts))), strict=True):
        assert_array_equal(weighted, repeated)
