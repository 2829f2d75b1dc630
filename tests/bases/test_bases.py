import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, special, stats

from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre, Tensor
from fastlap.bases.axes import Axis, JoinedAxis, PeriodicAxis, TailedAxis
from fastlap.bases.rules import PanelRule
from fastlap.bases.spline import AdaptedSpline, PeriodicSpline
from fastlap.bases.warps import Asinh, Linear, Logarithm
from fastlap.kernels import LogPartition
from support import reference
from support.bases import BASES, BOUNDS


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


BREAKS = np.array([0, 0.25, 0.375, 0.4375, 0.5, 0.625, 0.75, 1])


@pytest.mark.parametrize("periodic", [False, True])
def test_splines_on_any_knots(periodic, rng):
    basis = PeriodicSpline(BREAKS, PeriodicAxis(0, 1)) if periodic else AdaptedSpline(BREAKS, Axis(0, 1))
    knots, u, v = (basis.inner if periodic else basis).knots, rng.random(300), rng.normal(size=basis.size)
    spline = interpolate.BSpline(knots, np.resize(v, len(knots) - 4), 3)
    assert_allclose(basis(u) @ v, spline(u), atol=1e-12)
    assert_allclose(basis.statistics([(u, None)]), basis(u).sum(axis=0), atol=1e-10)
    phi = np.log(integrate.quad(lambda u: np.exp(spline(u)), 0, 1, points=BREAKS)[0])
    assert LogPartition(basis)(v, 0)[0] == pytest.approx(phi, abs=1e-9)
    third = integrate.quad(lambda u: spline(u, 3) ** 2, 0, 1, points=BREAKS)[0]
    assert np.sum((basis.derivative(3)[0] @ v) ** 2) == pytest.approx(third)
    if periodic:
        assert_allclose([spline(0, k) for k in range(3)], [spline(1, k) for k in range(3)])


TENSORS = [
    Tensor(Cosine(3, (0, 1)), Legendre(4, (-1, 2))),
    Tensor(BSpline(6, (0, 1)), BSpline(5, (-1, 2), degree=2)),
    Tensor(Fourier(2, (0, 1)), BSpline(5, (-1, 2)), Legendre(3, (3, 5))),
]


def test_a_tensor_holds_each_factor_alone_and_all_products(rng):
    x = rng.uniform((0, -1), (1, 2), (20, 2))
    left, right = (
        np.column_stack([np.ones(20), reference.design(f, c)]) for f, c in zip(TENSORS[0].factors, x.T, strict=True)
    )
    assert_allclose(TENSORS[0](x), np.einsum("ij,ik->ijk", left, right).reshape(20, -1)[:, 1:], atol=1e-12)


@pytest.mark.parametrize("basis", TENSORS, ids=repr)
def test_a_tensor_factors_by_axis(basis, rng):
    v, kernel = rng.normal(size=basis.size) / 4, LogPartition(basis, 40 ** len(basis.factors))
    table = basis(kernel.points)
    masses = special.softmax(table @ v + np.log(kernel.weights))
    phi, gradient, hessian = kernel(v)
    assert_allclose(gradient, masses @ table, atol=1e-12)
    assert_allclose(hessian, np.cov(table.T, aweights=masses, ddof=0), atol=1e-12)
    x = stats.qmc.scale(stats.qmc.Sobol(len(basis.factors), seed=rng).random(2**16), *np.transpose(basis.bounds))
    assert phi == pytest.approx(np.log(np.exp(basis(x) @ v).mean()), abs=1e-3)
    weights = rng.exponential(size=5000)
    assert_allclose(basis.statistics([(basis.axis.to_unit(x[:5000]), weights)]), weights @ basis(x[:5000]), atol=1e-9)


def test_the_roughness_of_a_tensor_adds_over_its_axes(rng):
    v = rng.normal(size=(6, 5))
    penalty = TENSORS[1].roughness(2)
    expected = np.sum(np.diff(v, 2, axis=0) ** 2) + np.sum(np.diff(v, 2, axis=1) ** 2)
    assert np.sum((penalty.root() @ v.ravel()) ** 2) == pytest.approx(expected)
    assert len(penalty.trends) == 3  # u, w and their product


@pytest.mark.parametrize("bounds", [(0, 1), (0, np.inf), (-np.inf, 1)])
def test_a_logarithm_inverts_and_has_its_slope(bounds):
    warp, x = Logarithm(bounds, (1e-3, 1e-2)), np.linspace(0.01, 0.99, 50)
    assert_allclose(warp.inverse(warp(x)), x)
    assert_allclose(np.exp(warp.log_slope(x)), (warp(x + 1e-7) - warp(x - 1e-7)) / 2e-7, rtol=1e-6)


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
        (lambda: Tensor(*[Cosine(2, (0, 1))] * 4), "2 or 3 bases, not 4.*Dictionary"),
        (lambda: Tensor(*[Cosine(20, (0, 1))] * 3), "number of products.*4096, not 9260"),
        (lambda: TENSORS[0]([0.5, 0.5, 0.5]), "must have 2 columns"),
        (lambda: TENSORS[0]([[0.5, 3]]), r"outside the bounds.*position \(0, 1\)"),
        (lambda: Dictionary(np.sin, [(0, 1)] * 7), "pairs in bounds.*1 to 6, not 7"),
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


@pytest.mark.parametrize("basis", [Cosine(5, (0, 1)), Fourier(5, (0, 1)), Legendre(5, (0, 1)), BSpline(5, (0, 1))])
def test_a_basis_integrates_on_the_panels_that_it_is_given(basis, rng):
    rule, v = PanelRule(np.array([0, 0.1, 0.5, 1])), 3 * rng.normal(size=5)  # too coarse to agree with any other rule
    expected = np.log(rule.weights @ np.exp(basis.at(rule.points) @ v))
    assert basis.partition(rule)(v, 0)[0] == pytest.approx(expected, rel=1e-12)


def test_panels_are_halved_only_where_the_density_is_sharp():
    rule = PanelRule(np.linspace(0, 1, 11))
    refined = rule.refined(lambda u: -(((u - 0.35) / 0.005) ** 2))
    assert np.setdiff1d(refined.breaks, rule.breaks) == pytest.approx([0.35])
    assert rule.refined(np.zeros_like).panels == 20


@pytest.mark.parametrize("basis", [Cosine(5, (0, 1)), Legendre(5, (0, 1)), Tensor(*[Legendre(3, (0, 1))] * 2)])
def test_a_rule_knows_how_large_its_next_check_will_be(basis):
    rule = basis.rule()
    check = rule.refined(lambda u: np.zeros(len(u))).finer()
    assert check.size == pytest.approx(rule.next_check_size, rel=0.1)  # each axis of a grid is rounded up
    assert check.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("curves", [(), (2,), (40,)])
@pytest.mark.parametrize("columns", [2, 3])
def test_a_tensor_series_is_the_product_with_its_table(columns, curves, rng):
    for factors in ([Cosine(4, BOUNDS)] * 3, [BSpline(5, BOUNDS), Cosine(3, BOUNDS), Fourier(2, BOUNDS)]):
        basis = Tensor(*factors[:columns])
        u, coefficients = rng.random((2100, columns)), rng.normal(size=(basis.size, *curves))
        assert_allclose(basis.series(u, coefficients), basis.at(u) @ coefficients, atol=1e-12)
