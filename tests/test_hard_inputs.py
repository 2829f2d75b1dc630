"""Inputs that are known to break density estimators, regressions and Laplace approximations."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from support.children import in_child
from support.densities import modes, quick

PILES = {
    "mostly zeros": lambda rng: rng.poisson(0.1, 5000),
    "overdispersed": lambda rng: rng.negative_binomial(0.3, 0.05, 3000),
}


@pytest.mark.parametrize("case", PILES)
@pytest.mark.parametrize(("a", "b"), [(1, 0), (-0.1, 7)])
def test_a_pile_of_rounded_values_peaks_at_its_value(case, a, b, rng):
    counts = PILES[case](rng)
    fit, steps, share = quick(a * counts + b, resolution=abs(a)), np.linspace(-1, 1, 201), np.mean(counts == 0)
    assert abs(steps[fit.pdf(a * steps + b).argmax()]) < 0.1
    below, above = np.abs(np.diff(fit.cdf(a * np.array([-np.inf, -0.1, 0.5]) + b)))
    assert below < 0.01
    assert above == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / len(counts)))
    assert np.isfinite(fit.logpdf(b - 3 * a))
    assert f"piles up at {b}," in str(fit)


def test_a_bound_says_where_a_heavy_first_bin_ends(rng):
    fit, law = quick(np.floor(rng.exponential(0.7, 20_000)) + 0.5, bounds=(0, None)), stats.expon(scale=0.7)
    assert "piles up" not in str(fit)
    assert fit.pdf(0.1) > fit.pdf(0.5)
    assert fit.cdf(1) == pytest.approx(law.cdf(1), abs=4 * np.sqrt(0.25 / 20_000))


@pytest.mark.parametrize("total", [4, 1e7, 1e12])
@pytest.mark.parametrize("options", [{"resolution": 0.5}, {"resolution": 0.5, "bounds": (0, None)}], ids=str)
def test_constant_data_with_a_resolution_stay_in_their_interval(total, options):
    fit = fl.density([0.1, 0.1], weights=[total / 2] * 2, rng=0, progress=False, **options)
    assert fit.cdf(0.35) - fit.cdf(-0.15) > (0.5 if total == 4 else 1 - 1e-5)
    assert np.isfinite(fit.band(0.1)).all()


def test_all_but_constant_data_of_the_greatest_weight():
    within = fl.density([3.0], weights=[1e12], bounds=(0, 10), rng=0)
    assert within.ppf([0.01, 0.99]) == pytest.approx(3, abs=0.1)
    rounded = fl.density([1, 2], weights=[1e12 - 1, 1], resolution=0.1, rng=0)
    assert rounded.ppf([0.01, 0.99]) == pytest.approx(1, abs=0.05)


def test_five_points_give_wide_bands():
    low, high = fl.density([1, 2, 4, 7, 9], rng=0).band([2, 5, 8])
    assert np.all(high > 3 * low)


def test_an_outlier_leaves_the_bulk_resolved(rng):
    x, grid = rng.normal(size=200), np.linspace(-2, 2, 9)
    fit = quick(np.append(x, 1e6))
    assert np.abs(fit.cdf(grid) - stats.norm.cdf(grid)).max() < stats.kstwobign.ppf(0.999) / np.sqrt(200)
    assert len(modes(fit, -2, 2)) == 1
    assert np.isfinite(fit.logpdf(1e6))


def test_a_density_takes_a_read_only_memmap_and_keeps_nothing_of_it(rng, tmp_path):
    x, grid = rng.normal(size=300), np.linspace(-2, 2, 5)
    np.save(tmp_path / "x.npy", x)
    fit, expected = quick(np.load(tmp_path / "x.npy", mmap_mode="r"), rng=0), quick(x, rng=0)
    np.load(tmp_path / "x.npy", mmap_mode="r+")[:] = 0
    assert_array_equal(fit.band(grid), expected.band(grid))


@pytest.mark.parametrize("missing", [np.ma.masked_equal([1, 0, -999], -999), pd.array([1, 0, None], "Int64")], ids=type)
@pytest.mark.parametrize("argument", ["X", "y", "offset", "weights", "trials"])
def test_a_masked_entry_is_missing_in_any_argument_of_a_glm(argument, missing):
    with pytest.raises(ValueError, match=rf"{argument} has 1 value.*position 2"):
        fl.glm(**{"X": [1, 2, 4], "y": [0, 0, 0], argument: missing}, family="binomial")


def test_the_evidence_includes_the_offset(rng):
    offset = rng.normal(size=50)
    y, v = rng.poisson(np.exp(1 + offset)), np.linspace(0, 2, 2001)
    fit = fl.glm(np.empty((50, 0)), y, family="poisson", offset=offset, prior=fl.priors.Normal(2), rng=0)
    joint = stats.poisson.logpmf(y, np.exp(v[:, None] + offset)).sum(axis=1) + stats.norm.logpdf(v, 0, 2)
    assert fit.log_evidence == pytest.approx(np.logaddexp.reduce(joint) + np.log(v[1]), abs=1 / y.sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quick([0, 1, 1e300]), r"x runs from 0 to 1e\+300.*Change its units"),
        (lambda: quick([0, 1e-320, 3e-320]), "its range above 1e-290"),
        (lambda: fl.glm([1e-170, -1e-170], [0, 1], family="probit"), "Column 0 of X has values below 1e-100"),
        (lambda: fl.glm([1e120, 0], [0, 1], family="probit"), r"Column 0 of X has values beyond 1e\+100"),
        (lambda: fl.glm([1, 0], [0, 1e160], family="gaussian"), r"y has 1 value that is beyond 1e\+100"),
        (lambda: fl.glm([1, 0], [0, 1e-170], family="gaussian"), "y has a spread below 1e-100"),
        (lambda: fl.glm([1, 0], [0, 1], family="probit", weights=[0, 0]), "weights sum to 0"),
        (lambda: fl.glm([1, 0], [0, 1], family="probit", rng=0).predict([1e160]), r"X has 1 value that is beyond"),
        (lambda: fl.kernels.weighted_gram([[1e200, 1e200]] * 2, [1, -1]), "beyond the largest float64"),
        (lambda: fl.kernels.log_partition([[1e200], [-1e200]], [0]), "beyond the largest float64"),
    ],
)
def test_sizes_that_double_precision_cannot_work_with_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_more_trials_than_a_float_can_count():
    assert_allclose(fl.laplace(fl.GLM(np.empty((1, 0)), [1e17], trials=[1e17], family="binomial")).mode, 37, atol=5)


def fit_and_list_writes():
    """Every file that is opened for writing and every folder made, and whether Numba was loaded."""
    writes = []

    def audit(event, args):
        if event == "os.mkdir" or (event == "open" and isinstance(args[1], str) and set(args[1]) & set("wax+")):
            writes.append(str(args[0]))

    sys.addaudithook(audit)
    x = np.random.default_rng(0).normal(size=100)
    fl.density(x), fl.glm(x, x > np.roll(x, 1), family="binomial")
    loaded = "numba" in sys.modules
    assert fl.Custom(lambda v: -(v[0] ** 2), [1]).compiled
    assert "Numba." in fl.Custom(lambda v: -(v[0] ** 2) if v.ctypes.data else 0.0, [1]).notes()[1]
    return writes, loaded


def test_nothing_needs_a_writable_install_or_home(tmp_path):
    assert in_child(fit_and_list_writes, HOME=str(tmp_path), PYTHONDONTWRITEBYTECODE="1") == [[], False]
    assert not list(tmp_path.iterdir())
