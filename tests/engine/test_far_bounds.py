"""Bounds that are far wider than the posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.foreign import Callback
from fastlap.engine.model.coordinates import Bounds
from support.routes import InPython

LARGEST = np.finfo(np.float64).max


def normal(v, mean, sd):
    return -(((v[0] - mean) / sd) ** 2) / 2


@pytest.mark.parametrize("logp", [normal, InPython(normal)], ids=["record", "python"])
@pytest.mark.parametrize(
    ("bounds", "unit"),
    [((-1e15, 1e15), 1), ((-1e30, None), 1), ((None, 1e300), 1e-6), ((-LARGEST, LARGEST), 1e-6), ((-1, 2), 1e-15)],
)
def test_the_fit_is_as_without_them(bounds, unit, logp):
    post = fl.fit(fl.Custom(logp, [unit], args=(3 * unit, 0.1 * unit), bounds=[bounds]), rng=0)
    assert post.method == "checked_laplace"
    assert_allclose([post.mode[0], post.mean[0]], 3 * unit, rtol=1e-12)
    assert post.sd[0] == pytest.approx(0.1 * unit, rel=1e-8)
    assert post.log_evidence == pytest.approx(np.log(0.1 * unit * np.sqrt(2 * np.pi)), rel=1e-7)


def test_they_still_bound_a_posterior_that_reaches_them(tmp_path):
    post = fl.fit(fl.Custom(lambda v: -v[0] / 1e15, [1], bounds=[(-1e15, None)]), rng=0)  # an exponential
    assert abs(post.mean[0]) < 1e14
    assert post.sd[0] == pytest.approx(1e15, rel=0.1)
    assert post.sample(1000, 0).min() > -1e15
    post.save(tmp_path / "fit.fastlap")
    assert_array_equal(fl.load(tmp_path / "fit.fastlap").mode, post.mode)


def test_an_unused_parameter_beyond_one_is_improper():
    with pytest.raises(fl.InferenceError, match=r"improper.*v\[1\] goes to inf"):
        fl.fit(fl.Custom(lambda v: -(v[0] ** 2), [1, 1], bounds=[None, (-1e15, None)]))


@pytest.mark.parametrize(("mean", "bounds"), [(3e-15, (-1, 2)), (1e14, (-1, None))])
def test_a_posterior_that_a_log_scale_would_blur_is_refused(mean, bounds):
    with pytest.raises(fl.InferenceError, match="Leave those bounds out"):
        fl.fit(fl.Custom(normal, [0], args=(mean, 1e-16 if mean < 1 else 0.2), bounds=[bounds]))


@pytest.mark.parametrize(("low", "high"), [(-2e4, 5e4), (-2e4, np.inf), (-np.inf, 3e4)])
@pytest.mark.parametrize("x", [-1.9e4, -1e-9, 0, 7, 2.9e4])
def test_the_map_and_its_derivatives(low, high, x):
    bounds = Bounds.keeping_digits(np.array([low]), np.array([high]), np.ones(1))
    v = bounds.unconstrain("x", np.array([x], dtype=float))
    assert_allclose(bounds.constrain(v.copy()), x, rtol=1e-13)
    slope = (1 - x / low) * (1 - x / high)
    assert_allclose(bounds.slopes(np.array([x])), slope)
    functions = [lambda x: -(x**2) / 2e8, lambda x: -x / 1e8, lambda _: -1e-8]
    exact = bounds.around(Callback(1, *functions))(v, 2)
    differenced = Differenced(bounds.around(Callback(1, functions[0])), 1e-16)(v, 2)
    assert exact[0] == pytest.approx(np.log(slope) - x**2 / 2e8)
    assert_allclose(exact[1], differenced[1], rtol=1e-5, atol=1e-11)
    assert_allclose(exact[2], differenced[2], rtol=1e-5)
