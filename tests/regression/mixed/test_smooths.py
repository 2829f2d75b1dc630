"""Penalised smooths against the curves that made their data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate

import fastlap as fl
from fastlap._core.regression.cubic import cubic_splines
from support.mixed import glm


def assert_follows(fit, frame, truth):
    """Across a curve, a 95% band covers about that share of it (Nychka, 1988). It is narrower than the noise."""
    _, low, high = fit.predict(frame, level=0.95)
    assert np.mean((low < truth) & (truth < high)) > 0.8
    assert np.median(high - low) < 0.6 * fit.mean[-1] * 2 * 1.96


def noisy(rng, truth, sd=0.3, **columns):
    return pd.DataFrame({"y": truth + rng.normal(0, sd, len(truth)), **columns})


@pytest.mark.parametrize("points", [0, 1, 63, 200])
@pytest.mark.parametrize("splines", [1, 11])
def test_the_kernel_gives_scipys_splines(points, splines, simd_path, rng):
    knots, heights, x = np.sort(rng.random(7)), rng.normal(size=(7, splines)), rng.uniform(-0.5, 1.5, points)
    spline, inside = interpolate.CubicSpline(knots, heights, bc_type="natural"), np.clip(x, knots[0], knots[-1])
    expected = spline(inside) + spline(inside, 1) * (x - inside)[:, None]
    assert_allclose(cubic_splines(knots, heights, spline(knots, 2), x), expected.T, rtol=1e-9, atol=1e-9)


def test_the_penalty_is_the_integrated_squared_curvature(rng):
    x = rng.exponential(size=300)
    (smooth,) = fl.GLM("y ~ s(x)", noisy(rng, np.sin(x), x=x)).ordinary.predictors.smooths
    grid = np.linspace(x.min(), x.max(), 20_001)
    bends = np.diff(smooth.basis.columns(smooth.values({"x": grid})), 2, axis=0)
    penalty = integrate.trapezoid(bends[:, :, None] * bends[:, None], axis=0)
    assert_allclose(penalty / penalty[0, 0], np.eye(smooth.width), atol=5e-3)


@pytest.mark.parametrize("waves", [1, 6, 25])
def test_the_basis_grows_to_follow_the_curve(waves, rng):
    x = rng.random(3000)
    truth = np.sin(2 * np.pi * waves * x)
    frame = noisy(rng, truth, x=x)
    assert_follows(glm("y ~ s(x)", frame), frame, truth)


def test_a_given_size_stays(rng):
    x = rng.random(1000)
    assert "s(x): 4 columns" in str(glm("y ~ s(x, k=6)", noisy(rng, np.sin(30 * x), x=x)))


def test_a_straight_line_stays_straight_and_continues(rng):
    x = rng.random(2000)
    fit = glm("y ~ s(x)", noisy(rng, 2 * x, x=x))
    assert_follows(fit, {"x": x}, 2 * x)
    assert np.diff(fit.predict({"x": [2.0, 3.0, 4.0]}), 2) == pytest.approx(0, abs=1e-6)


def test_a_cyclic_smooth_repeats(rng):
    month = rng.integers(1, 13, 600)
    truth = np.cos(2 * np.pi * month / 12)
    fit = glm("y ~ s(month, period=12)", noisy(rng, truth, month=month))
    assert fit.names == ["Intercept", "sd(s(month))", "sigma"]
    assert_follows(fit, {"month": month}, truth)
    assert_allclose(fit.predict({"month": [0.5, 12.5, -11.5]}), fit.predict({"month": [0.5]})[0], rtol=1e-6)


def test_a_curve_for_each_level(rng):
    x, arm = rng.random(1500), rng.choice(["a", "b", "c"], 1500)
    truth = np.select([arm == "a", arm == "b"], [np.sin(6 * x), 2 - x], 4 * x**2)
    frame = noisy(rng, truth, x=x, arm=arm)
    assert_follows(glm("y ~ s(x, by=arm)", frame), frame, truth)


def test_a_coefficient_that_varies(rng):
    x, dose = rng.random(1500), rng.normal(size=1500)
    frame = noisy(rng, dose * np.sin(6 * x), x=x, dose=dose)
    assert_follows(glm("y ~ s(x, by=dose)", frame), frame, dose * np.sin(6 * x))


def test_a_surface(rng):
    x, z = rng.random(2000), 1000 * rng.random(2000)
    truth = np.sin(4 * x + z / 300) + np.exp(-20 * (x - z / 1000) ** 2)
    frame = noisy(rng, truth, x=x, z=z)
    assert_follows(glm("y ~ s(x, z)", frame), frame, truth)
