"""The compiled special functions and their slopes against mpmath, far into the tails."""

import functools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlap._core.tape import special, tails
from fastlap._core.tape.elementwise import Elementwise
from fastlap.custom.recording.schedule import program_of
from fastlap.custom.recording.tape import Tape
from support.entries import grid


def program_for(make, arity, size):
    tape = Tape()
    inputs = np.split(tape.given(np.ones(arity * size)), arity)
    with tape.active():
        return program_of(tape, {0: arity * size}, tape.add(make(*[size] * arity), *inputs), [])


def values_and_slopes(make, arguments):
    """A row of values, and one of slopes for each argument."""
    arity, size = np.shape(arguments)
    values, slopes = program_for(make, arity, size)(np.concatenate(arguments), np.ones(size))
    return np.vstack([values, slopes.reshape(arity, size)])


@mp.workdps(70)
def exact(function, arguments):
    """As `values_and_slopes`, by central differences with a relative step of 1e-20."""
    columns = []
    for point in np.transpose(arguments):
        point = list(map(mp.mpf, point))
        columns.append([function(*point)])
        for k, x in enumerate(point):
            step = mp.mpf(1e-20) * min(1, abs(x) or 1)
            above, below = (function(*point[:k], x + h, *point[k + 1 :]) for h in (step, -step))
            columns[-1].append((above - below) / (2 * step))
    return np.array(columns, dtype=float).T


def both_signs(values):
    return np.concatenate([values, -np.array(values)])


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


GAMMA_POINTS = [1e-12, 1e-3, 1 - 1e-9, 1 + 1e-9, 2 - 1e-9, 8.999, 9, 40, 1e4, 1e15, *np.linspace(0.11, 10, 23)]
NORMAL_POINTS = both_signs([1e-9, 0.01, 0.49, 0.51, *np.linspace(0.2, 6, 12)])
ANGLES = both_signs([1e-9, np.pi / 2, np.pi, 100 * np.pi, 1.5e6, 1.7e6, 1e12, *np.linspace(0.3, 9, 12)])
SHAPES = both_signs([1e-12, 1e-4, 0.0049, 0.0051, 0.3])
# The function, its arguments, and the relative error allowed. Rounding x^2 costs exp(-x^2) about x^2 roundings.
KERNELS = {
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [[*GAMMA_POINTS, -0.3, -1.7, -20.2]], 5e-15),
    "digamma": (mp.digamma, [[*GAMMA_POINTS, -0.3, -1.8, -20.2]], 5e-15),
    "log_poch": (lambda a, b: mp.log(mp.rf(a, b)), grid([0.1, 3.3, 8.7, 9.2, 1e3, 1e12], [0.5, 3, 40, 1e9]), 3e-14),
    "erf": (mp.erf, [NORMAL_POINTS], 1e-14),
    "erfc": (lambda x: mp.erfc(x), [[*NORMAL_POINTS, 12.3, 26.1]], 2e-13),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [[*NORMAL_POINTS, 12.3, 99, 101, 1e5, 9e7, 1e9]], 1e-11),
    "ndtr": (mp.ncdf, [[*NORMAL_POINTS, -12.3, -37.1]], 2e-13),
    "log_ndtr": (log_ndtr, [[*NORMAL_POINTS, 12.3, 30.1, -14.9, -15.1, -40, -1e3, -1e9]], 2e-13),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [both_signs([1e-9, 0.3, 0.9, 5, 40, 700])], 2e-15),
    "log1mexp": (lambda x: mp.log1p(-mp.exp(x)), [[-1e-18, -1e-5, -0.3, -0.69, -0.7, -3, -40, -700]], 2e-15),
    "sin": (mp.sin, [ANGLES], 1e-15),
    "cos": (mp.cos, [ANGLES], 1e-15),
    "xlogy": (lambda x, y: x * mp.log(y), grid([-2, 0, 3.5], [1e-300, 0.3, 1 + 1e-9, 1e20]), 1e-15),
    "xlog1py": (lambda x, y: x * mp.log1p(y), grid([-2, 0, 3.5], [-0.999, -1e-18, 0.3, 1e9]), 1e-15),
    "scaled_expm1": (lambda c, x: mp.expm1(c * x) / c, grid(SHAPES, [-2, 2]), 1e-13),
    "scaled_log1p": (lambda c, x: mp.log1p(c * x) / c, grid(SHAPES, [-2, 2]), 1e-13),
}


@functools.cache
def exact_kernel(name):
    return exact(*KERNELS[name][:2])


@pytest.mark.parametrize("name", KERNELS)
def test_a_vector_kernel_is_accurate(name, simd_path):
    _, arguments, rtol = KERNELS[name]
    assert_allclose(values_and_slopes(functools.partial(Elementwise, name), arguments), exact_kernel(name), rtol=rtol)


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_accurate_on_single_numbers(name):
    _, arguments, rtol = KERNELS[name]
    program = program_for(functools.partial(Elementwise, name), len(arguments), 1)
    found = [np.concatenate(program(point.copy(), np.ones(1))) for point in np.transpose(arguments)]
    assert_allclose(np.transpose(found), exact_kernel(name), rtol=rtol)


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("gammaln", {0: np.inf, 1: 0, 2: 0, -3: np.inf, 1e307: np.inf, np.inf: np.inf}),
        ("erf", {0: 0, np.inf: 1, -np.inf: -1}),
        ("erfcx", {0: 1, np.inf: 0, -30: np.inf}),
        ("ndtr", {0: 0.5, np.inf: 1, -np.inf: 0, 1e200: 1}),
        ("log_ndtr", {np.inf: 0, -np.inf: -np.inf, -1e200: -np.inf}),
        ("log1mexp", {0: -np.inf, -np.inf: 0, 1: np.nan}),
        ("sin", {0: 0, np.inf: np.nan}),
        ("cos", {0: 1, np.pi: -1, np.inf: np.nan}),
    ],
)
def test_a_kernel_has_its_limits_exactly(name, limits, simd_path):
    points, expected = np.array([*limits.items(), (np.nan, np.nan)]).T
    np.testing.assert_array_equal(Elementwise(name, len(points))(points), expected)
    np.testing.assert_array_equal([Elementwise(name, 1).of_numbers(x) for x in points], expected)


def log_gamma_tail(upper):
    return lambda a, x: mp.log(mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True))


def log_t_cdf(df, t):
    beyond = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return mp.log(beyond) if t < 0 else mp.log1p(-beyond)


def log_beta_cdf(a, b, x):
    return mp.log(mp.betainc(a, b, 0, x, regularized=True))


RARER = {
    "Gamma.logcdf": (log_gamma_tail(False), grid([0.02, 1, 3, 60.5], [1e-3, 0.7, 3.9, 4.1, 55])),
    "Gamma.logsf": (log_gamma_tail(True), grid([0.02, 3, 260.5], [200, 300])),
    "Beta.logcdf": (log_beta_cdf, grid([0.3, 2, 45.5], [0.4, 3, 30], [1e-4, 0.4, 0.9])),
    "StudentT.logcdf": (log_t_cdf, grid([0.5, 4, 150], [-200, -3, -1e-3, 0.8, 12])),
    "Ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), grid([-0.4, 0.3, 2.5, 20.2], [0.01, 3, 900])),
    "Kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), grid([-0.4, 2.5, 20.2], [0.01, 3, 900])),
}


@pytest.mark.parametrize("name", RARER)
def test_a_rarer_function_has_accurate_slopes_in_its_shapes(name):
    function, arguments = RARER[name]
    law, _, method = name.partition(".")
    make = functools.partial(getattr(tails, law), method) if method else getattr(special, law)
    assert_allclose(values_and_slopes(make, arguments), exact(function, arguments), rtol=1e-9, atol=1e-45)


@pytest.mark.parametrize(("a", "z"), [(1, -1.9), (1, -2.1), (0.2, -12), (2.5, -3), (30, -0.5), (-2, -9)])
def test_the_skew_normal_cdf_is_accurate_in_its_thin_tail(a, z):
    with mp.workdps(25):
        at_z = mp.npdf(z) * mp.ncdf(a * z)
        expected = 2 * at_z * mp.quad(lambda x: mp.npdf(x) * mp.ncdf(a * x) / at_z, [-mp.inf, z - 1, z - 0.05, z])
    assert_allclose(tails.SkewNormal("cdf", 1, 1)([a], [z]), float(expected), rtol=1e-12)
