"""A function that Numba has compiled gives the posterior that Python would, or is not used."""

import math
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from benchmarks.promise.exact import from_points
from support.routes import InPython

pytestmark = pytest.mark.usefixtures("without_record")

SD, FLAGS = 2, np.array([True, False])


def closure(sd):
    return lambda v: -(sd**-2 * v[0] ** 2 + (v[0] - 1) ** 2) / 2


@numba.njit
def jitted_square(x):
    return x * x


def by_python(logp, args=(), low=-15, high=15):
    """The posterior of one coordinate, by quadrature of the function as Python runs it."""
    points = np.linspace(low, high, 6001)[:, None]
    values = np.array([logp(point, *args) for point in points], dtype=float)
    return from_points(fl.Custom(np.sum, [0]), points, np.exp(values - values.max()))


# Each is normal, with this mode and precision. At v = 0 the compiled value is the same as Python's.
@pytest.mark.parametrize(
    ("logp", "args", "mode", "precision"),
    [
        (lambda v, s: -(s**-2 * v[0] ** 2 + (v[0] - 1) ** 2) / 2, (2,), 0.8, 1.25),
        (lambda v, s: -(s**-2) * v[0] ** 2 / 2, (2,), 0, 0.25),  # compiled, it is improper
        (lambda v, j: 2**-j * v[0] - v[0] ** 2 / 2, (1,), 0.5, 1),
        (lambda v, n: n**3 / 1e21 * v[0] - v[0] ** 2 / 2, (10**7,), 1, 1),
        (lambda v, flags: (flags[0] + flags[0]) * v[0] - v[0] ** 2 / 2, (FLAGS,), 1, 1),
        (lambda v: -(SD**-2 * v[0] ** 2 + (v[0] - 1) ** 2) / 2, (), 0.8, 1.25),
        (closure(2), (), 0.8, 1.25),
        (lambda v, s: -(s**-2 * v[0] ** 2 + jitted_square(v[0] - 1)) / 2, (2,), 0.8, 1.25),
    ],
    ids=["power", "improper", "exponent", "overflow", "booleans", "global", "closure", "beside a jitted helper"],
)
def test_a_difference_that_zeros_hide(logp, args, mode, precision):
    lap = fl.laplace(model := fl.Custom(logp, [0], args=args))
    assert_allclose([lap.mode[0], lap.precision[0, 0]], [mode, precision], atol=1e-7)
    assert not model.compiled
    assert "where Python gives" in str(fl.fit(model, rng=0))


def notched(v, s):
    """The integer power shows only within 0.4 of the mode, which is a thousand sds from x0."""
    return -((v[0] - 1000) ** 2) / 2 + (s**-1 * 4 * (0.16 - (v[0] - 1000) ** 2) if abs(v[0] - 1000) < 0.4 else 0.0)


def test_every_entry_sees_a_difference_that_shows_only_at_the_posterior():
    exact = by_python(notched, (2,), 990, 1010)
    entries = {
        "laplace": lambda model: assert_allclose(fl.laplace(model).precision, 5, rtol=1e-6),
        "unchecked": lambda model: assert_allclose(fl.fit(model, method="laplace").sd, 5**-0.5, rtol=1e-6),
        "fit": lambda model: np.testing.assert_array_less(exact.error(fl.fit(model, rng=0)), 1),
        "sample": lambda model: assert_array_equal(*(fl.sample(model, rng=0).values for _ in range(2))),
    }
    for entry in entries.values():
        model = fl.Custom(notched, [0], args=(2,))
        assert model.compiled
        assert model.logp([1000]) == pytest.approx(0.32)
        assert model.hessian([1000]) == pytest.approx(-5)
        entry(model)
        assert not model.compiled
    assert not pickle.loads(pickle.dumps(fl.fit(model, rng=0))).summary().count("Compiled by")


def hole(v, n):
    """Compiled, n**3 overflows to a negative number, and the density is undefined from 1002 to 1004."""
    return -((v[0] - 1000) ** 2) / 2 + (np.log(n**3 / 2.7e18) if 1002 < v[0] < 1004 else 0.0)


def slab(v, s):
    return -((v[0] - 1000) ** 2) / 2 + (s**-1 * 8 if 1003 < v[0] < 1005 else 0.0)


@pytest.mark.parametrize(("logp", "number"), [(hole, 2_200_000), (slab, 2)])
def test_mass_that_only_python_has(logp, number):
    exact = by_python(logp, (number,), 990, 1010)
    assert exact.error(fl.fit(fl.Custom(logp, [0], args=(number,)), rng=0, progress=False)) < 1
    run = fl.sample(fl.Custom(logp, [0], args=(number,)), method="rw", draws=5000, rng=0)
    assert abs(run.mean[0] - exact.mean[0]) < 4 * run.mcse_mean[0]


def test_accuracy_sees_a_difference_in_the_tail():
    lap = fl.laplace(fl.Custom(slab, [0], args=(2,)))
    inside = stats.norm.cdf(5) - stats.norm.cdf(3)
    total = 1 + inside * math.expm1(4)
    found = fl.accuracy(lap, rng=0)
    assert abs(found.tv - (inside * math.exp(4) / total - inside)) < 4 * found.tv_error


@pytest.mark.parametrize(
    "derivatives",
    [
        {"grad": lambda v, s: -(s**-2) * v - (v - 1)},
        {"grad": lambda v, s: -v / s**2 - (v - 1), "hess": lambda v, s: -(s**-2) - 1.0},
    ],
    ids=["grad", "hess"],
)
def test_derivatives_that_differ(derivatives):
    model = fl.Custom(lambda v, s: -((v[0] / s) ** 2 + (v[0] - 1) ** 2) / 2, [0], args=(2,), **derivatives)
    lap = fl.laplace(model)
    assert_allclose([lap.mode[0], lap.precision[0, 0]], [0.8, 1.25])
    assert f"the compiled {list(derivatives)[-1]}[0" in model.notes()[1]


def test_a_difference_in_part_of_a_hypers_range():
    def logp(v, h, s):
        return -((v[0] - h) ** 2 + (v[0] - 700) ** 2) / 2 + (s**-1 * (h - 690) if 690 < h < 720 else 0.0)

    def model():
        return fl.Custom(logp, [0], args=(fl.Hyper(-1000, 1000), 2))

    assert fl.empirical_bayes(model(), rng=0).optimum == pytest.approx(701, abs=0.01)
    assert fl.fit(model(), rng=0).mean[1] == pytest.approx(701, abs=0.1 * 2**0.5)
    assert fl.laplace(model().at(700)).log_evidence == pytest.approx(5 + math.log(math.pi) / 2)


@pytest.mark.parametrize(
    ("logp", "error"),
    [
        (lambda v, n: -(v[0] ** 2) / 2 - (1 / n if v[0] > 2 else 0.0), ZeroDivisionError),
        (lambda v, n: -(v[0] ** 2) / 2 + (1 // n if v[0] > 2 else 0), ZeroDivisionError),
        (lambda v, n: -(v[0] ** 2) / 2 + math.log(v[0] + 2), ValueError),
        (lambda v, n: -(v[0] ** 2) / 2 + (0 * v[np.arange(2)].sum() if v[0] > 2 else 0.0), IndexError),
    ],
    ids=["division", "floor division", "domain", "indexes"],
)
def test_an_exception_that_only_python_raises(logp, error):
    for algorithm in (fl.sample, fl.fit):
        with pytest.raises(error):
            algorithm(fl.Custom(logp, [0], args=(0,)), rng=0)


def test_narrow_dtypes_are_widened_for_python_too():
    for wrap in (lambda function: function, InPython):
        logp = wrap(lambda v, k: -np.sum(k * k) * v[0] ** 2 / 2)
        model = fl.Custom(logp, [0], args=(np.array([100, 100], np.int8),))
        assert fl.laplace(model).precision == pytest.approx(20_000)
        assert model.logp([1]) == -10_000


def test_the_verdict_follows_the_globals():
    namespace = {"sd": 2}
    model = fl.Custom(eval("lambda v: -(sd**-2) * v[0] ** 2", namespace), [0])
    assert not model.compiled
    namespace["sd"] = 2.0
    assert model.compiled


def test_rounding_and_far_overflow_are_not_differences(rng):
    def logp(v, x, y):
        total = 1e12
        for i in range(len(y)):
            total -= math.log(1 + math.exp(-y[i] * (v[0] + v[1] * x[i])))
        return total - 1e12 + np.sum(np.log(np.abs(x)) * 1e6) - v @ v

    x = 30 * rng.normal(size=200)
    model = fl.Custom(logp, [0, 0], args=(x, np.sign(x + 30 * rng.logistic(size=200))))
    fl.sample(model, method="rw", init=[0, 0.03], cov=np.diag([0.02, 5e-5]), rng=0)
    assert model.compiled
