import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.sparse.linalg import aslinearoperator

import fastlap as fl
from fastlap.kernels import log_partition, newton, weighted_gram

START = np.array([-1.2, 1, 0.5], np.float32)


@pytest.mark.parametrize(
    "derivatives",
    [
        {"jac": rosen_der, "hess": rosen_hess},
        {"jac": rosen_der, "hessp": rosen_hess_prod},
        {"jac": rosen_der, "hess": lambda x: sparse.csr_array(rosen_hess(x))},
        {"jac": rosen_der, "hess": lambda x: aslinearoperator(rosen_hess(x))},
        {"jac": rosen_der, "hess": "2-point"},
        {"jac": rosen_der, "hess": optimize.BFGS()},
        {"jac": "3-point"},
        {},
    ],
)
def test_minimize_with_derivatives_in_any_form(derivatives):
    result = optimize.minimize(rosen, START, method=newton, options={"disp": False}, **derivatives)
    assert result.success
    assert_allclose(result.x, 1, atol=1e-7)
    assert_allclose(result.hess_inv, np.linalg.inv(rosen_hess(np.ones(3))), rtol=1e-5)
    assert 0 < result.nit < result.nfev


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_minimize_with_args_and_a_joint_gradient_at_any_scale(scale):
    result = optimize.minimize(
        lambda x, a: (a * rosen(x), a * rosen_der(x)), [-1, 2], args=(scale,), jac=True, method=newton
    )
    assert result.success
    assert_allclose(result.x, 1, atol=1e-6)


def test_minimize_ignores_an_additive_constant():
    assert optimize.minimize(lambda x: rosen(x) - 24.2, [-1.2, 1], method=newton).success


def test_callbacks_and_limits():
    def run(**options):
        return optimize.minimize(rosen, START, jac=rosen_der, hess=rosen_hess, method=newton, **options)

    points, values = [], []

    def stop_at_three(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) == 3:
            raise StopIteration

    assert run(callback=lambda xk: points.append(xk)).nit == len(points)
    stopped = run(callback=stop_at_three)
    assert (stopped.success, stopped.status, stopped.nit) == (False, 99, 3)
    assert_allclose(values, [rosen(x) for x in points[:3]])
    assert not run(options={"maxiter": 2}).success
    assert run(tol=1e-2).njev < run().njev
    with pytest.raises(ValueError, match="no bounds or constraints"):
        run(bounds=[(0, 1)] * 3)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_an_easy_problem_takes_two_hessians_and_no_call_twice(offset, rng):
    """The sum of cosh(A (x - centre)) is least at the centre, where its Hessian is A'A."""
    A, centre, seen = rng.normal(size=(300, 20)) / 10, rng.normal(size=20), []

    def recorded(order, function):
        return lambda x: seen.append((order, x.tobytes())) or function(A @ (x - centre))

    fun = recorded(0, lambda z: np.cosh(z).sum() + offset)
    jac, hess = recorded(1, lambda z: np.sinh(z) @ A), recorded(2, lambda z: A.T * np.cosh(z) @ A)
    result = optimize.minimize(fun, np.zeros(20), jac=jac, hess=hess, method=newton)
    assert result.success
    assert_allclose(result.x, centre, atol=1e-12)
    assert_allclose(result.hess_inv @ A.T @ A, np.eye(20), atol=1e-10)
    assert len(set(seen)) == len(seen)
    assert [result.nfev, result.njev, result.nhev] == np.bincount([order for order, _ in seen]).tolist()
    assert result.nhev == 2


@pytest.mark.parametrize("start", [[1, 1], [30, 0.01], [0.01, 3]])
@pytest.mark.parametrize(
    "derivatives",
    [
        (lambda y: y**4, lambda y: 4 * y**3, lambda y: 12 * y**2),
        (lambda y: abs(y) ** 2.5, lambda y: 2.5 * y * abs(y) ** 0.5, lambda y: 3.75 * abs(y) ** 0.5),
        (np.exp, np.exp, np.exp),
    ],
)
def test_a_plateau_is_no_success(derivatives, start):
    value, slope, curvature = derivatives
    result = optimize.minimize(
        lambda x: np.hypot(1, x[0]) + value(x[1]),
        start,
        jac=lambda x: [x[0] / np.hypot(1, x[0]), slope(x[1])],
        hess=lambda x: np.diag([np.hypot(1, x[0]) ** -3, curvature(x[1])]),
        method=newton,
    )
    assert not result.success
    assert "fade together" in result.message


def test_a_result_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"jac must return shape \(3,\), not \(2,\)"):
        optimize.minimize(rosen, START, jac=lambda x: x[:2], method=newton)
    with pytest.raises(ValueError, match=r"fun must return shape \(\), not \(3,\)"):
        optimize.minimize(np.square, START, method=newton)


def test_kernels_inside_njit(rng):
    @numba.njit
    def everything(psi, v, w):
        return (
            log_partition(psi, v),
            fl.kernels.log_partition(psi, v, w),
            log_partition(psi, v, weights=w, order=1),
            log_partition(psi, v, None, 0),
            (weighted_gram(psi, w - 0.5),),
            log_partition(psi, np.outer(np.arange(5), v), w, 1),
        )

    for psi in (rng.normal(size=(70, 11)), rng.integers(-3, 3, (11, 70)).astype(np.int8).T):
        arguments = psi, rng.normal(size=11), rng.random(70)
        for inside, outside in zip(everything(*arguments), everything.py_func(*arguments), strict=True):
            for got, expected in zip(inside, outside, strict=True):
                assert_allclose(got, expected, atol=1e-13)
    with pytest.raises(ValueError, match="an entry for each column"):
        everything(psi, np.ones(3), np.ones(70))
    with pytest.raises(ValueError, match="not finite"):
        everything(psi, np.ones(11), -np.ones(70))
