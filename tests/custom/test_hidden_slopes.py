"""Functions whose recorded gradient is not their slope, and functions whose kinks and steps only look so."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse

import fastlap as fl
from fastlap.custom.hidden_slopes import hides_slope
from fastlap.engine.model.coordinates import Bounds
from support.recording import recorded

CENTRE = np.array([1.0, -2.0])
ROWS_WITH_A_GAP = sparse.csr_array([[1.0, 0], [0, 1], [np.nan, 1]])


def skips_zeros(v):
    return -sum(((x if x != 0 else 0) - centre) ** 2 for x, centre in zip(v, CENTRE, strict=True)) / 2


class Remembers:
    last = None

    def __call__(self, v):
        if self.last is None or not np.array_equal(v, self.last):
            self.last, self.value = v.copy(), -np.sum((v - CENTRE) ** 2) / 2
        return self.value


# Each is the standard normal about CENTRE.
HIDDEN = {
    "a branch at zero": skips_zeros,
    "a slab about zero": lambda v: -np.sum((np.where(abs(v) < 1e-6, 0, v) - CENTRE) ** 2) / 2,
    "a sign times a size": lambda v: -np.sum((np.sign(v) * abs(v) - CENTRE) ** 2) / 2,
    "fine steps": lambda v: -np.sum((np.round(v, 10) - CENTRE) ** 2) / 2,
    "a dropped NaN": lambda v: -np.nansum((ROWS_WITH_A_GAP @ v - [*CENTRE, 0]) ** 2) / 2,
    "a branch beside a solver": lambda v: skips_zeros(v) * integrate.quad(lambda t: t**0 + v[0] * (t - 0.5), 0, 1)[0],
    "a remembered value": Remembers(),
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_the_mode_and_the_gradient_are_the_functions_own(kind):
    model = fl.Custom(HIDDEN[kind], [0, 0])
    gaussian = fl.laplace(model)
    assert_allclose(gaussian.mode, CENTRE, atol=1e-5)
    assert_allclose(gaussian.cov, np.eye(2), atol=1e-5)
    assert_allclose(model.grad([0, 0]), CENTRE, atol=1e-5)


def test_a_fit_keeps_the_records_values_and_says_why_it_takes_differences():
    posterior = fl.fit(fl.Custom(skips_zeros, [0, 0]), rng=0)
    assert_allclose(posterior.mode, CENTRE, atol=1e-5)
    assert "Its gradient comes from differences" in " ".join(str(posterior).split())


def test_a_gradient_of_nan_does_not_refuse_a_model_with_a_hyper():
    def logp(v, shift):
        return HIDDEN["a dropped NaN"](v) - (shift - 3) ** 2 / 2

    posterior = fl.fit(fl.Custom(logp, [0, 0], args=(fl.Hyper(-7, 13),)), rng=0)
    assert_allclose(posterior.mean, [*CENTRE, 3], atol=0.1)


@pytest.mark.parametrize(
    "logp",
    [
        lambda v: -np.sum(abs(v)) - v @ v,
        lambda v: np.sum(30 * v - np.exp(30 * v)),
        lambda v: -v @ v + (v[0] > 0.004),
        lambda v: (1e12 - np.sum((v - 1) ** 2)) - 1e12,
    ],
    ids=["a kink", "skewness", "a jump", "rounding"],
)
def test_a_true_gradient_is_kept(logp):
    start, bounds = np.zeros(2), Bounds(np.full(2, -np.inf), np.full(2, np.inf))
    target, draws = recorded(logp, start).target(), np.random.default_rng(0).standard_normal((4, 2))
    for points in (start[None], np.vstack([start, draws])):
        assert not hides_slope(target, points, start, bounds, 2e-16)
