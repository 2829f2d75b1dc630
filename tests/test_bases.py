import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from test_kernels import BASES, BOUNDS

from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre
from fastlap.bases.axes import JoinedAxis, TailedAxis
from fastlap.bases.warps import Asinh, Linear, Logarithm


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_values(basis, rng):
    x = np.append(rng.uniform(*BOUNDS, 50), BOUNDS)
    assert_allclose(basis(x), reference.design(basis, x), atol=1e-11)
    v = rng.normal(size=basis.size)
    assert_allclose(basis.series(basis.axis.to_unit(x), v), basis(x) @ v, atol=1e-12)


@pytest.mark.parametrize("basis", [*BASES, Cosine(255, BOUNDS), Fourier(255, BOUNDS)], ids=repr)
def test_statistics_equal_column_sums(basis, rng):
    u, weights = np.append(rng.beta(2, 5, 3000), [0, 1]), rng.exponential(size=3002)
    psi = reference.design(basis, BOUNDS[0] + 7 * u)
    assert_allclose(basis.statistics([(u[:999], None), (u[999:], None)]), psi.sum(axis=0), atol=1e-9)
    assert_allclose(basis.statistics([(u, weights)]), weights @ psi, atol=1e-9)


@pytest.mark.parametrize("degree", range(6))
def test_halving_a_spline_basis_needs_no_data(degree, rng):
    fine, u = BSpline(16 + degree, (0, 1), degree), rng.random(500)
    coarse, statistics = fine.halved(fine.statistics([(u, None)]))
    assert coarse.size == 8 + degree
    assert_allclose(statistics, reference.design(coarse, u).sum(axis=0), atol=1e-10)


def joined(bounds):
    left, right = (
        TailedAxis((bounds[0], 3), Linear(0, 1), (-1, 1), (1, 1)),
        TailedAxis((3, bounds[1]), Asinh(5, 1), (4, 6), (1, 1)),
    )
    return JoinedAxis([left, right], np.array([1, 3]))


@pytest.mark.parametrize(
    "make",
    [
        joined,
        *(lambda bounds, warp=warp: TailedAxis(bounds, warp(1, 2), (-1, 6), (0.5, 1.5)) for warp in (Linear, Asinh)),
    ],
)
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-3.0, np.inf), (-np.inf, 40.0)])
def test_an_axis_is_a_bijection_with_the_slope_that_it_reports(bounds, make):
    axis = make(bounds)
    x = np.linspace(-2.9, 12, 200)
    assert_allclose(axis.to_unit(np.array(bounds)), [0, 1])
    assert_allclose(axis.from_unit(np.array([0.0, 1.0])), bounds)
    assert_allclose(axis.from_unit(axis.to_unit(x)), x, atol=1e-10)
    assert_allclose(np.exp(axis.log_slope(x)), (axis.to_unit(x + 1e-6) - axis.to_unit(x - 1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Cosine(0, (0, 1)), "size must be a whole number from 1"),
        (lambda: Cosine(2.5, (0, 1)), "size must be a whole number"),
        (lambda: Cosine(10**9, (0, 1)), "from 1 to 4096"),
        (lambda: Legendre(3, (1, 1)), "low < high"),
        (lambda: Legendre(3, (0, np.nan)), "low < high"),
        (lambda: Fourier(3, (0, np.inf)), "must be finite"),
        (lambda: Fourier(3, 1), "pair of numbers"),
        (lambda: BSpline(3, (0, 1)), "size must be a whole number from 4"),
        (lambda: BSpline(20, (0, 1), degree=9), "degree must be"),
        (lambda: Cosine(3, (0, 1))([0.5, 2]), "outside the bounds.*2.0 at position 1"),
        (lambda: Dictionary(lambda x: np.array([x, x**2]), (0, 1)), "a row for each"),
        (lambda: Dictionary(lambda x: np.where(x > 0.5, np.nan, x), (0, 1)), "not finite at x = 0.625"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
