"""The sketch of a sample, against the sorted sample itself."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastlap.densities.data.options import Options
from fastlap.densities.data.reading import read_sample
from fastlap.densities.data.sketch import CROWDED_SHARE, Sketch
from fastlap.densities.split import split

SAMPLES = {
    "small": lambda rng: rng.normal(size=50),
    "several chunks": lambda rng: rng.normal(size=600_000),
    "heavy tails": lambda rng: rng.standard_cauchy(100_000) ** 3,
    "one busy bin": lambda rng: rng.pareto(1, 600_000),
    "a far code": lambda rng: np.where(rng.random(300_000) < 0.1, -9999, rng.normal(size=300_000)),
    "rounded": lambda rng: rng.lognormal(3, 2, 100_000).round(),
    "constant": lambda rng: np.full(10, 2.5),
}


def sketch_of(x, weights=None):
    return Sketch.of(read_sample(x, weights, None))


def assert_describes(sketch, x):
    ordered = np.sort(x)
    below, up_to = (np.searchsorted(ordered, sketch.values, side) for side in ("left", "right"))
    assert_array_equal(sketch.ties, up_to - below)
    assert_array_equal(sketch.hidden, np.append(below[1:], len(x)) - up_to)
    assert sketch.total == len(x)
    assert sketch.hidden.max() <= CROWDED_SHARE * len(x)


@pytest.mark.parametrize("case", SAMPLES)
def test_every_observation_is_at_a_value_or_hidden_after_one(simd_path, case, rng):
    x = SAMPLES[case](rng)
    assert_describes(sketch_of(x), x)


@pytest.mark.parametrize(
    "atoms", [{-9999: 0.1}, {0: 0.3}, {0: 0.001}, {3: 0.02}, {-1: 0.05, 2.5: 0.05, 1e9: 0.01}], ids=str
)
@pytest.mark.parametrize("size", [2000, 300_000])
def test_the_rest_of_a_sample_is_all_but_its_atoms(atoms, size, rng):
    continuous = rng.exponential(size=size)
    x = np.append(continuous, np.repeat(list(atoms), [max(10, int(share * size)) for share in atoms.values()]))
    observations = read_sample(rng.permutation(x), None, None)
    found, rest, sketch, _ = split(observations, Options(None, None, "auto"), None, None)
    assert_array_equal(found.values, list(atoms))
    assert (rest.low, rest.high, rest.total) == (continuous.min(), continuous.max(), size)
    assert_describes(sketch, continuous)
    assert_array_equal(np.sort(rest.reduce(lambda chunks: [v for x, _ in chunks for v in x])), np.sort(continuous))


def test_every_value_of_a_fine_grid_is_seen_beside_a_far_outlier(rng):
    x = np.append(rng.integers(0, 30_000, 300_000), 270_000)
    assert_array_equal(sketch_of(x).values, np.unique(x))


def test_a_small_atom_among_many_exact_values_is_seen(rng):
    sketch = sketch_of(np.append(rng.normal(size=500_000), np.full(500, 0.123)))
    assert sketch.ties[sketch.values == 0.123] == [500]


@pytest.mark.parametrize(("df", "size"), [(100, 20_000), (1, 200_000)])
def test_order_and_the_form_of_counts_do_not_matter(df, size, rng):
    x, counts = rng.standard_t(df, size), rng.integers(0, 4, size)
    for weighted, repeated in zip(sketch_of(x, counts), sketch_of(rng.permutation(x.repeat(counts))), strict=True):
        assert_array_equal(weighted, repeated)
