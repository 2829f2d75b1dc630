"""The climb to a user's mode: what it costs, and what it makes of funnels, ridges, noise and steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import fastlap as fl
from fastlap._core.optimise.newton import maximise
from fastlap.engine.laplace import first_mode
from fastlap.engine.laplace.noise import rounding_error
from fastlap.engine.model.contract import smooth_target
from support.routes import InPython, route_of

BOTH_METHODS = pytest.mark.parametrize("method", ["auto", "mcmc"])
BOTH_ROUTES = pytest.mark.parametrize("wrap", [lambda function: function, InPython], ids=["record", "python"])
POSITIVE = (0, None)


class Counted(InPython):
    calls = 0

    def __call__(self, v, *args):
        result = super().__call__(v, *args)
        self.calls += 1
        return result


def assert_keeps_promise(post, i, mean, sd):
    assert abs(post.mean[i] - mean) < 0.1 * sd
    assert post.sd[i] == pytest.approx(sd, rel=0.1)


def regression(v, X, y):
    return -len(y) * np.log(v[-1]) - np.sum((y - X @ v[:-1]) ** 2) / (2 * v[-1] ** 2)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("noise", "most_calls"), [(20, 2000), (1e-7, 8000)])
def test_ten_parameters_from_a_poor_start_and_precise_data_are_no_funnel(noise, most_calls, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 9)) @ (np.eye(9) + 0.3) * np.geomspace(0.3, 10, 9)
    y = X @ rng.normal(0, 30, 9) + noise * rng.normal(size=100)
    logp = Counted(regression)
    lap = fl.laplace(fl.Custom(logp, [*np.zeros(9), 1], args=(X, y), bounds=[*[None] * 9, POSITIVE]))
    coefficients, (squares,) = np.linalg.lstsq(X, y)[:2]
    sds = np.sqrt(squares / 99 * np.diagonal(np.linalg.inv(X.T @ X)))
    assert_allclose((lap.mode[:9] - coefficients) / sds, 0, atol=1e-3)
    assert_allclose(lap.sd[:9], sds, rtol=1e-3)
    assert logp.calls < most_calls


def test_a_gaussian_field_takes_two_hessians(rng):
    dim, weight = 400, 1e-3
    y = rng.normal(size=dim).cumsum()
    grad = Counted(lambda v: np.diff(np.diff(v), prepend=0, append=0) + weight * (y - v))
    logp = InPython(lambda v: -(np.sum(np.diff(v) ** 2) + weight * np.sum((y - v) ** 2)) / 2)
    lap = fl.laplace(fl.Custom(logp, np.zeros(dim), grad=grad))
    differences = np.diff(np.eye(dim), axis=0)
    precision = differences.T @ differences + weight * np.eye(dim)
    assert_allclose(lap.mode, np.linalg.solve(precision, weight * y), atol=1e-6)
    assert_allclose(lap.precision, precision, atol=1e-7)
    assert grad.calls < 2 * 2 * dim + 200


def test_a_gradient_that_the_user_takes_by_differences(rng):
    X = rng.normal(size=(2000, 3)) * [1, 1e-2, 1e-3]
    y = rng.normal(size=2000)

    def logp(v):
        return -np.sum((y - X @ v) ** 2) / 2

    lap = fl.laplace(fl.Custom(InPython(logp), np.zeros(3), grad=lambda v: optimize.approx_fprime(v, logp)))
    assert_allclose(lap.sd, np.sqrt(np.diagonal(np.linalg.inv(X.T @ X))), rtol=0.01)


def test_a_long_climb_ends_no_lower_than_newtons_method_does(monkeypatch, rng):
    times = np.linspace(0, 6, 40)
    y = np.sin(3 * times + 1)
    models = [
        fl.Custom(lambda v: -np.sum((y - v[2] * np.sin(v[0] * times + v[1])) ** 2) - v @ v / 50, x0).prepared()
        for x0 in rng.normal([3, 1, 1], 1, (30, 3))
    ]
    by_newton = np.array([maximise(smooth_target(model), model.start()).value for model in models])

    def shortfalls(direct_steps):
        monkeypatch.setattr(first_mode, "DIRECT_STEPS", direct_steps)
        return by_newton - [fl.laplace(model).value for model in models]

    assert shortfalls(direct_steps=np.inf).max() > 1
    assert shortfalls(direct_steps=0).max() < 0.2


def hierarchy(v, y):
    effects, mu, tau = v[:-2], v[-2], v[-1]
    prior = -(mu**2) / 200 - np.log1p(tau**2 / 25) - len(y) * np.log(tau) - np.sum((effects - mu) ** 2) / (2 * tau**2)
    return prior - np.sum((y - effects) ** 2) / 2


def hierarchy_gradient(v, y):
    deviations, mu, tau = v[:-2] - v[-2], v[-2], v[-1]
    in_tau = -2 * tau / (25 + tau**2) - len(y) / tau + deviations @ deviations / tau**3
    return np.append(y - v[:-2] - deviations / tau**2, [deviations.sum() / tau**2 - mu / 100, in_tau])


def grouped(logp, y, tau=1, **options):
    names = [*map(str, range(len(y))), "mu", "tau"]
    bounds = [*[None] * (len(y) + 1), POSITIVE]
    return fl.Custom(logp, [*np.zeros(len(y) + 1), tau], args=(y,), bounds=bounds, names=names, **options)


@pytest.mark.parametrize(("groups", "most_gradients"), [(8, 700), (40, 1200)])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_a_funnel_is_noticed_and_shown_to_be_proper_in_few_gradients(groups, most_gradients, has_gradient, rng):
    logp, grad = Counted(hierarchy), Counted(hierarchy_gradient)
    with pytest.raises(fl.InferenceError, match="funnel along tau,"):
        fl.laplace(grouped(logp, rng.normal(size=groups), grad=grad if has_gradient else None))
    assert (grad.calls if has_gradient else logp.calls / (2 * groups + 4)) < most_gradients


@BOTH_ROUTES
@pytest.mark.parametrize("groups", [8, 30])
def test_a_funnel_with_an_improper_neck_is_improper(groups, wrap, rng):
    with pytest.raises(fl.InferenceError, match=r"improper.*tau goes to 0"):
        fl.laplace(grouped(wrap(lambda v, y: hierarchy(v, y) - np.log(v[-1])), rng.normal(size=groups)))


@BOTH_ROUTES
@pytest.mark.parametrize("groups", [8, 30])
@pytest.mark.parametrize("tau", [1, 1e-4])
def test_a_local_mode_above_a_funnel_is_found_from_equal_effects(tau, groups, wrap):
    y = np.linspace(-1, 1, groups)
    y *= 3 / y.std()

    def profile(tau):
        return -hierarchy(np.append(y * tau**2 / (1 + tau**2), [0, tau]), y) - np.log(tau)

    expected = optimize.minimize_scalar(profile, bounds=(1, 10), options={"xatol": 1e-9}).x
    assert np.exp(fl.laplace(grouped(wrap(hierarchy), y, tau)).mode[-1]) == pytest.approx(expected, rel=1e-6)


def decays(b, x):
    return b[0] * np.exp(-b[1] * x) + b[2] * np.exp(-b[3] * x) + b[4] * np.exp(-b[5] * x)


def power(b, x):
    return b[0] * (b[1] + x) ** (-1 / b[2])


def activation(b, x):
    return b[0] * np.exp(b[1] / (x + b[2]))


@BOTH_ROUTES
@pytest.mark.parametrize(
    ("curve", "x", "truth", "noise", "start"),
    [
        (decays, np.linspace(0, 1.5, 30), [0.2, 0.8, 1, 2.5, 1.5, 6], 1e-5, [0.6, 0.4, 3, 3.5, 4, 8]),
        (power, np.linspace(7, 13, 100), [-2000, 40, 0.9], 2e-3, [-1500, 50, 0.8]),
        (activation, np.linspace(40, 120, 20), [0.01, 5000, 300], 2, [1, 100_000, 8000]),
    ],
)
def test_a_narrow_curved_ridge_is_no_kink(curve, x, truth, noise, start, wrap):
    """The residuals are orthogonal to the curve's derivatives at the truth, which makes that the exact mode."""
    jacobian = np.column_stack([curve(truth + 1e-100j * axis, x).imag * 1e100 for axis in np.eye(len(truth))])
    q, r = np.linalg.qr(jacobian)
    residuals = noise * (-1.0) ** np.arange(len(x))
    y = curve(truth, x) + residuals - q @ (q.T @ residuals)
    logp = wrap(lambda b: -np.sum((y - curve(b, x)) ** 2) / (2 * noise**2))
    for nudge in 1e-3 * np.arange(1 if wrap is InPython else 6):  # which changes the axes on which the climb ends
        lap = fl.laplace(fl.Custom(logp, np.multiply(start, 1 + nudge)))
        assert_allclose(lap.mode, truth, rtol=1e-5)
        assert_allclose(lap.sd, noise * np.linalg.norm(np.linalg.inv(r), axis=1), rtol=0.03)


@BOTH_ROUTES
@pytest.mark.parametrize("exponent", [1, 1.5, 3, 4])
def test_a_kink_or_a_flat_top_is_no_curved_ridge(exponent, wrap):
    with pytest.raises(fl.InferenceError, match="not quadratic"):
        fl.laplace(fl.Custom(wrap(lambda v: -(np.abs(v[0] - v[1]) ** exponent) - (v[0] + v[1] - 1) ** 2), [3, -1]))


def in_single_precision(v, y):
    mean, sd = v.astype(np.float32)
    return -np.float32(len(y)) * np.log(sd) - np.sum(((y.astype(np.float32) - mean) / sd) ** 2) / np.float32(2)


def exact_gradient(v, y):
    return np.array([np.sum(y - v[0]) / v[1] ** 2, np.sum((y - v[0]) ** 2) / v[1] ** 3 - len(y) / v[1]])


@pytest.mark.parametrize("grad", [None, exact_gradient])
@pytest.mark.parametrize("size", [200, 20_000])
@pytest.mark.parametrize("ending", ["single", "float", "doubles", "cancelled"])
def test_single_precision_anywhere_in_a_log_density(ending, size, grad, rng):
    y = rng.normal(3, 2, size).astype(np.float32).astype(float)
    top = -size * (np.log(y.std()) + 0.5)
    finish = {
        "single": lambda value, _: value,
        "float": lambda value, _: float(value),
        "doubles": lambda value, v: float(value) - 1e-7 * v[0] ** 2,
        "cancelled": lambda value, v: float(value) - 1e-7 * v[0] ** 2 - top,
    }[ending]
    logp = InPython(lambda v, y: finish(in_single_precision(v, y), v))
    lap = fl.laplace(fl.Custom(logp, [0.1, 1], grad=grad, args=(y,), bounds=[None, POSITIVE]))
    sd = y.std(ddof=1)
    sds = np.array([sd / np.sqrt(size), (2 * (size - 1)) ** -0.5])
    assert_allclose((lap.mode - [y.mean(), np.log(sd)]) / sds, 0, atol=0.02)
    assert_allclose(lap.sd, sds, rtol=0.02)


def test_noise_that_hides_the_curvature_is_named():
    with pytest.raises(fl.InferenceError, match="rounding noise"):
        fl.laplace(fl.Custom(InPython(lambda v: np.float32(-3e7 - np.sum(np.cosh(v)))), [3, 2]))


@pytest.mark.parametrize("sd", [1e-10, 1e-3])
def test_noise_is_measured_and_a_kink_or_a_step_is_not_noise(sd, rng):
    def measured(function):
        return rounding_error(lambda rows: function(rows[:, 0]), np.zeros(1), np.full(1, 1e-3), 1e-14)

    errors = [measured(lambda x: np.exp(x) + sd * rng.normal(size=len(x))) for _ in range(50)]
    assert 2 * sd < np.median(errors) < 4 * sd
    assert measured(lambda x: np.exp(x) + np.abs(x - 0.0045)) == 1e-14
    assert measured(lambda x: np.exp(x) + (x > 0.0045)) == 1e-14


def moments(grid, log_density):
    mass = special.softmax(log_density)
    return mass @ grid, np.sqrt(mass @ (grid - mass @ grid) ** 2)


@BOTH_ROUTES
@BOTH_METHODS
@pytest.mark.parametrize("prior_sd", [1e9, 12], ids=["flat", "a prior whose mode is on a tread"])
def test_a_change_point(prior_sd, method, wrap, rng):
    times = np.arange(40.0)
    y = rng.normal(size=40) + 1.5 * (times >= 28)

    def logp(v):
        return -np.sum((y - np.where(times < v[0], v[1], 1.5)) ** 2) / 2 - ((v[0] - 10.5) / prior_sd) ** 2 / 2

    model = fl.Custom(wrap(logp), [10.4, 0], bounds=[(0, 39), None], names=["change", "level"])
    assert route_of(model) == ("python" if wrap is InPython else "record")
    with pytest.raises(fl.InferenceError, match="steps along change,"):
        fl.laplace(model)
    post = fl.fit(model, method=method, rng=0)
    grid = np.arange(0.005, 39, 0.01)
    by_count = np.array([-(k * y[:k].var() + np.sum((y[k:] - 1.5) ** 2) + np.log(k)) / 2 for k in range(1, 40)])
    assert method == "auto" or post.draws.method == "rw"
    assert_keeps_promise(post, 0, *moments(grid, by_count[grid.astype(int)] - ((grid - 10.5) / prior_sd) ** 2 / 2))


@BOTH_ROUTES
@BOTH_METHODS
@pytest.mark.parametrize("sd", [0.1, 2, 300])
def test_stairs_of_any_height_from_a_far_start(sd, method, wrap):
    model = fl.Custom(wrap(lambda v: -(((np.floor(v[0]) - 2000) / sd) ** 2) / 2 - v[1] ** 2), [0.3, 1])
    post = fl.fit(model, method=method, rng=0)
    assert method == "auto" or post.draws.method == "rw"
    assert_keeps_promise(post, 0, 2000.5, np.sqrt((sd > 1) * sd**2 + 1 / 12))


@BOTH_ROUTES
def test_stairs_from_the_very_edge_of_a_step(wrap):
    post = fl.fit(fl.Custom(wrap(lambda v: -(((np.floor(v[0]) - 3) / 2) ** 2) / 2 - v[1] ** 2), [0, 0]), rng=0)
    assert_keeps_promise(post, 0, 3.5, np.sqrt(4 + 1 / 12))


@BOTH_ROUTES
def test_stairs_that_never_come_down_are_improper(wrap):
    with pytest.raises(fl.InferenceError, match=r"(?s)v\[0\].*improper"):
        fl.fit(fl.Custom(wrap(lambda v: -np.maximum(5 - np.floor(v[0]), 0) - v[1] ** 2), [0, 1]), rng=0)


def test_a_kink_is_no_step():
    assert fl.fit(fl.Custom(lambda v: -np.abs(v[0] - 1), [3]), method="mcmc", rng=0).draws.method in ("hmc", "nuts")
