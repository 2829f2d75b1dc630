"""The recorded curves of scipy.interpolate, and the integrals of sampled values of scipy.integrate."""

import numpy as np
import pytest
from scipy import integrate, interpolate
from scipy.interpolate import BSpline, CubicSpline, interp1d, make_interp_spline

from fastlap.custom.recording.record import NotRecordable
from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.traced import METHOD_RULES, RULES
from support.recording import assert_replays, recorded

KNOTS = np.array([0, 0.7, 1.5, 2, 3.2, 4])
VALUES = np.array([1.0, -0.5, 0.3, 2, 0.4, 1.1])
TABLE = np.array([VALUES, VALUES**2])
POINTS = np.array([-0.6, 0.1, 0.5, 0.9, 1.3, 1.6, 2.2, 2.9, 3.4, 3.8, 4.7])  # clear of the knots and their midpoints
PADDED = np.pad([0.0, 1.5, 1.5, 4], 3, "edge")
STAIRS = interp1d(KNOTS, VALUES, "previous")
START = [*VALUES, 0.0]
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic"]

CURVES = {
    "CubicSpline": lambda y: CubicSpline(KNOTS, y),
    "CubicSpline, natural": lambda y: CubicSpline(KNOTS, y, bc_type="natural", extrapolate=False),
    "CubicSpline, of rows": lambda y: CubicSpline(KNOTS, np.array([y, y**2]), axis=1),
    "CubicSpline, its slope": lambda y: lambda x: CubicSpline(KNOTS, y)(x, 1) + CubicSpline(KNOTS, y).derivative(2)(x),
    "CubicSpline, its integral": lambda y: CubicSpline(KNOTS, y).antiderivative(),
    "make_interp_spline": lambda y: make_interp_spline(KNOTS, y, k=2),
    "BSpline": lambda y: BSpline(PADDED, y, 3, extrapolate="periodic"),
    "splev": lambda y: lambda x: sum(interpolate.splev(x, (PADDED, y, 3), ext=ext) for ext in (0, 1, 3)),
    "interp1d, filled": lambda y: interp1d(KNOTS[::-1], y, bounds_error=False, fill_value=(3, 4)),
    "interp1d, of rows": lambda y: interp1d(KNOTS, np.array([y, y**2]), bounds_error=False),
    "interp1d, of columns": lambda y: interp1d(KNOTS, np.array([y, y**2]).T, "cubic", 0, fill_value="extrapolate"),
}
for kind in KINDS:
    CURVES[f"interp1d, {kind}"] = lambda y, kind=kind: interp1d(KNOTS, y, kind, fill_value="extrapolate")
FIXED_CURVES = {
    "PchipInterpolator": lambda y: interpolate.PchipInterpolator(KNOTS, y),
    "UnivariateSpline": lambda y: interpolate.UnivariateSpline(KNOTS, y, s=0.1, ext="const"),
}


def without_nan(values):
    return np.where(np.isnan(values), 7.0, values)


@pytest.mark.parametrize("name", CURVES | FIXED_CURVES)
def test_a_constant_curve_at_variable_points(name):
    curve = (CURVES | FIXED_CURVES)[name]
    assert_replays(lambda v: without_nan(curve(VALUES)(POINTS + v[0])) + v[0], [0.0])
    assert_replays(lambda v: curve(VALUES)(v[0]) + v[0], [1.3])


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_through_variable_values(name):
    assert_replays(lambda v: without_nan(CURVES[name](v[:6])(POINTS) + CURVES[name](v[:6])(POINTS + v[6])), START)


@pytest.mark.parametrize("kind", KINDS)
def test_a_point_on_a_knot_or_a_midpoint_takes_scipys_side(kind):
    curve = interp1d(np.arange(6), VALUES, kind)
    target = recorded(lambda v: curve(v[0]) + 0 * v[0], [1.2]).target()
    points = np.arange(0, 5.1, 0.5)
    assert target.values(points[:, None]) == pytest.approx(curve(points))


def test_a_point_outside_raises_as_in_scipy():
    curve = interp1d(KNOTS, VALUES)
    with pytest.raises(ValueError, match="interpolation range"):
        recorded(lambda v: curve(v[0]), [1.0]).target()(np.array([5.0]), 0)


def test_variable_knots_are_explained():
    with pytest.raises(NotRecordable, match="knots or end conditions depend"):
        recorded(lambda v: CubicSpline(KNOTS * v[0], VALUES)(1.0), [1.0])


@pytest.mark.parametrize(
    "forcing",
    [
        lambda t, v: np.interp(t, KNOTS, VALUES),
        lambda t, v: np.interp(t - v[6], KNOTS, v[:6]),
        lambda t, v: STAIRS(t + v[6]),
        lambda t, v: v[np.searchsorted(KNOTS[1:] + v[6], t)],
        lambda t, v: v[np.searchsorted(KNOTS[1:] + v[6] * KNOTS[:-1], 2.3 - t)],
    ],
)
def test_a_curve_may_force_a_differential_equation(forcing):
    def function(v):
        options = {"rtol": 1e-11, "atol": 1e-11, "mxstep": 5000}
        return integrate.odeint(lambda y, t: forcing(t, v) - v[0] * y, 1, [0.2, 0.6, 1], **options)

    assert_replays(function, START, rtol=1e-8, gradient_rtol=3e-5, step=2e-3)


SAMPLED = {
    "by points": lambda f, v: f(np.exp(v[0] * POINTS), x=POINTS),
    "of an even count": lambda f, v: f(v[:6], x=KNOTS),
    "of two": lambda f, v: f(v[:2], dx=v[3]),
    "by variable points": lambda f, v: f(VALUES, x=KNOTS + v[:6] / 9),
    "along columns": lambda f, v: f(np.outer(v[:6], POINTS), dx=0.3, axis=0),
    "by points for each row": lambda f, v: f(TABLE * v[:6], x=np.outer([1, 2], KNOTS)),
}


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("function", [integrate.trapezoid, integrate.simpson, integrate.cumulative_trapezoid])
def test_an_integral_of_sampled_values(function, name):
    assert_replays(lambda v: SAMPLED[name](function, v), START)


def test_integrals_from_a_start():
    assert_replays(lambda v: integrate.cumulative_trapezoid(v[:6], KNOTS, initial=0), START)
    assert_replays(lambda v: CubicSpline(KNOTS, v[:6]).integrate(0.3, 3), START)


def test_every_rule_has_a_case():
    load_rules()
    ours = {
        key[0] if isinstance(key, tuple) else key
        for key, rule in (RULES | METHOD_RULES).items()
        if getattr(rule, "__module__", "").endswith(("rules.interpolate", "rules.integrate"))
    }
    tested = {"CubicSpline", "BSpline", "PPoly", "UnivariateSpline", "interp1d", "make_interp_spline", "splev"}
    tested |= {"simpson", "cumulative_trapezoid"}
    assert {one.__name__ for one in ours} == tested
