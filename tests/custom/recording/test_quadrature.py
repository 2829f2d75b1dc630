"""Recorded calls of `quad`, against SciPy's and against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.integrate import dblquad, odeint, quad

from fastlap.custom.recording.record import NotRecordable
from support.recording import assert_replays, recorded

START = [0.3, 1.4, 2.2]
WEIGHTS = np.linspace(0.1, 1, 11)


def inverse_expansion_rate(z, matter):
    return 1 / np.sqrt(matter * (1 + z) ** 3 + 1 - matter)


def bell(v):
    return lambda x: np.exp(-v[1] * (x - v[0]) ** 2)


CASES = {
    "distances": lambda v: np.array([quad(inverse_expansion_rate, 0, z, args=v[0])[0] for z in (0.0, 0.1, 1.5, 9)]),
    "variable limits": lambda v: quad(np.cos, v[0], v[2])[0],
    "reversed limits": lambda v: quad(bell(v), v[2], -1)[0],
    "nothing varies": lambda v: v[0] * quad(bell(START), -np.inf, np.inf)[0],
    "up to infinity": lambda v: quad(bell(v), v[2] - 2, np.inf)[0],
    "from minus infinity": lambda v: quad(bell(v), -np.inf, v[2])[0],
    "from infinity": lambda v: quad(bell(v), np.inf, 0)[0] + 2 * quad(bell(v), 1, -np.inf)[0],
    "the whole line": lambda v: quad(bell(v), -np.inf, np.inf)[0] + 3 * quad(bell(v), np.inf, -np.inf)[0],
    "a narrow peak": lambda v: quad(lambda x: 1 / (1e-3 + (x - v[0]) ** 2), -1, 1, limit=200)[0],
    "a constant, and the identity": lambda v: quad(lambda x: v[0], 0, 2)[0] + quad(lambda x: x, 0, v[1])[0],
    "a guarded root": lambda v: quad(lambda x: math.sqrt(x + v[0]), 0, 1)[0],
    "arrays": lambda v: quad(lambda x: np.sum(np.exp(-v[1] * x * WEIGHTS)), 0, 2)[0],
    "points": lambda v: quad(lambda x: abs(x - v[0]), 2, 0, points=[5, v[0], 1])[0],
    "a branch": lambda v: quad(lambda x: v[0] * x if x < v[1] else np.exp(-x), 0, 3, epsabs=1e-12, epsrel=1e-12)[0],
    "dblquad": lambda v: dblquad(lambda y, x, c: np.exp(-c * x * y * y), 0, v[2], v[0], lambda x: 1 + x, (v[1],))[0],
    "nested": lambda v: quad(lambda x: quad(lambda y: np.exp(-v[1] * x * y), 0, x)[0], 0, v[2])[0],
    "in a right-hand side": lambda v: odeint(
        lambda y, t: -y * quad(bell(v), 0, t)[0], 1, [0, 1], rtol=1e-12, atol=1e-12
    )[1],
}


@pytest.mark.parametrize("name", CASES)
def test_an_integral_and_its_gradient_are_scipys(name):
    assert_replays(CASES[name], START, rtol=1e-9, step=1e-3)


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.5, 7])
def test_the_gamma_function_with_its_singular_end(shape):
    def function(v):
        return sum(quad(lambda x: x ** (v[0] - 1) * np.exp(-x), *ends)[0] for ends in [(0, 1), (1, np.inf)])

    start = np.array([shape], float)
    value, gradient = recorded(function, start).target()(start, 1)
    assert value == pytest.approx(special.gamma(shape), rel=3e-8)
    assert_allclose(gradient, special.gamma(shape) * special.digamma(shape), rtol=1e-6)


@pytest.mark.parametrize("options", [{"full_output": 1}, {"weight": "cos", "wvar": 2}])
def test_what_cannot_be_recorded_is_explained(options):
    with pytest.raises(NotRecordable, match="Write a plain integrand"):
        recorded(lambda v: quad(bell(v), 0, 1, **options)[0], START)
