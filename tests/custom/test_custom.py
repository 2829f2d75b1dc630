import math
import sys
import types

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from fastlap.custom import bridge
from support.routes import InPython, route_of


def normal(v, mean, precision):
    return -0.5 * (v - mean) @ precision @ (v - mean)


def normal_grad(v, mean, precision):
    return precision @ (mean - v)


def normal_hess(v, mean, precision):
    return -precision


def assert_matches(run, law):
    assert np.all(np.abs(run.mean - law.mean()) < 4 * run.mcse_mean)
    assert np.all(np.abs(run.sd - law.std()) < 4 * run.mcse_sd)


@pytest.mark.parametrize("given", [(), ("grad",), ("hess",), ("grad", "hess")], ids=str)
def test_scales_from_a_millionth_to_a_million(given, on_route):
    sds = np.array([1e-6, 1e6, np.sqrt(10)])
    cov = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]) * np.outer(sds, sds)
    mean, derivatives = np.array([3e-6, -1e6, 0]), {"grad": normal_grad, "hess": normal_hess}
    model = fl.Custom(
        on_route(normal),
        np.zeros(3),
        args=(mean, np.linalg.inv(cov)),
        **{name: on_route(derivatives[name]) for name in given},
    )
    lap = fl.laplace(model)
    assert route_of(model) == on_route.name
    assert model.compiled == (on_route.name != "python")
    assert_allclose((lap.mode - mean) / sds, 0, atol=1e-8)
    assert_allclose((lap.cov - cov) / np.outer(sds, sds), 0, atol=1e-8)
    assert lap.log_evidence == pytest.approx(
        -stats.multivariate_normal(cov=cov / np.outer(sds, sds)).logpdf(np.zeros(3)) + np.log(sds).sum()
    )


def line(v, x, y):
    return -len(y) * np.log(v[2]) - 0.5 * np.sum((y - v[0] - v[1] * x) ** 2) / v[2] ** 2


def test_differences_cope_with_a_correlation_of_five_nines(rng):
    x = 4000.0 + np.arange(60)
    y = 0.02 * x + rng.normal(size=60)
    lap = fl.laplace(fl.Custom(line, [0, 0, 1], args=(x, y), bounds=[None, None, (0, None)]))
    coefficients, residuals = np.polyfit(x, y, 1, full=True)[:2]
    assert_allclose(lap.mode[:2], coefficients[::-1], atol=1e-6 * lap.sd[0])
    assert_allclose(
        lap.cov[:2, :2], residuals / 59 * np.linalg.inv(np.vander(x, 2, True).T @ np.vander(x, 2, True)), rtol=1e-4
    )


def boxed(v):
    return 2 * np.log(v[0]) - v[0] + np.log(v[1] - 1) + 4 * np.log(3 - v[1]) + 2 * v[2]


def boxed_grad(v):
    return np.array([2 / v[0] - 1, 1 / (v[1] - 1) - 4 / (3 - v[1]), 2])


def boxed_hess(v):
    return np.diag(np.array([-2 / v[0] ** 2, -1 / (v[1] - 1) ** 2 - 4 / (3 - v[1]) ** 2, 0]))


class Boxed:
    """Gamma(3), a Beta(2, 5) on (1, 3), and 5 less an exponential of rate 2."""

    bounds = ((0, None), (1, 3), (-np.inf, 5))

    @staticmethod
    def mean():
        return np.array([3, 1 + 4 / 7, 4.5])

    @staticmethod
    def std():
        return np.array([np.sqrt(3), 2 * stats.beta(2, 5).std(), 0.5])


@pytest.mark.parametrize("derivatives", [{}, {"grad": boxed_grad, "hess": boxed_hess}], ids=len)
def test_bounds_come_with_their_jacobian(derivatives):
    model = fl.Custom(boxed, [1, 2, 0], bounds=Boxed.bounds, names=["a", "b", "c"], **derivatives)
    post = fl.fit(model, method="mcmc", rng=0)
    assert_allclose(post.laplace.mode, [np.log(3), np.log(2 / 5), np.log(2)], atol=1e-7)
    assert_allclose(post.laplace.precision, np.diag([3, 10 / 7, 1]), atol=1e-6)
    assert_allclose(post.mode, Boxed.mean(), rtol=1e-7)
    assert_matches(post.draws, Boxed)
    for method in ("rw", "mala", "hmc", "nuts"):
        assert_matches(fl.sample(model, method=method, draws=10_000, init=[2, 1.5, 4], rng=0), Boxed)


@pytest.mark.parametrize(
    ("prior", "law"), [(fl.priors.Normal(2, mean=1), stats.norm(1, 2)), (fl.priors.StudentT(5, 2), stats.t(5, 0, 2))]
)
def test_a_prior_is_normalised_within_the_bounds(prior, law):
    model = fl.Custom(lambda v: -v[0], [1], prior=prior, bounds=[(0.5, None)])
    assert model.logp([0.3]) == pytest.approx(-0.5 - np.exp(0.3) + law.logpdf(0.5 + np.exp(0.3)) - law.logsf(0.5) + 0.3)


def test_a_function_in_python_says_so():
    logp = InPython(lambda v: special.log_expit(v[0]) + special.log_expit(-v[0]))
    post = fl.fit(fl.Custom(logp, [0]), method="mcmc", rng=0)
    assert "Not compiled, so run on one thread" in str(post)
    assert_matches(post.draws, stats.logistic())


def test_single_precision_results():
    lap = fl.laplace(fl.Custom(lambda v: np.float32(-300 - np.sum(np.cosh(v - 1))), [0, 0]))
    assert_allclose(lap.mode, 1, atol=0.02)
    assert_allclose(lap.cov, np.eye(2), atol=0.02)


@numba.njit
def jitted_square(v):
    return v @ v


def plain_helper(v, power=2):
    return np.sum(v**power)


@pytest.mark.parametrize(
    "logp", [numba.njit(lambda v: -0.5 * jitted_square(v)), lambda v: -0.5 * plain_helper(v), lambda v: -0.5 * v**2]
)
def test_jitted_functions_helpers_and_array_results_compile(logp, without_record):
    model = fl.Custom(logp, 0.3)
    assert route_of(model) == "numba"
    assert fl.laplace(model).cov[0, 0] == pytest.approx(1)
    assert_array_equal(*(fl.sample(model, rng=0, threads=threads).values for threads in (1, 2)))


def test_new_args_never_recompile(rng, without_record):
    def logp(v, data, scale, flag, nothing):
        y, counts = data
        return -0.5 * np.sum(counts * (y[:, 0] - v[0]) ** 2) / scale**2 if flag else 0.0

    compilations = bridge._entry.cache_info().misses
    for n, dtype in [(5, np.float32), (50, ">f8"), (7, float)]:
        y, counts = rng.normal(size=(2, n)).astype(dtype).T, rng.integers(1, 4, n).astype(np.int8)
        model, mean = (
            fl.Custom(logp, [0], args=((y, counts), n / 3, True, None)),
            counts @ y[:, 0].astype(float) / counts.sum(),
        )
        y[:] = 99
        assert model.compiled
        assert fl.laplace(model).mode[0] == pytest.approx(mean)
    assert bridge._entry.cache_info().misses == compilations + 1


SMALL, LARGE, SHIFT = np.zeros(3), np.zeros(200_000), 0.0
settings = types.ModuleType("settings")
settings.centre = np.zeros(1)


def small_entry():
    return SMALL[1]


def test_changed_globals_are_seen(monkeypatch, on_route):
    closed_over = np.zeros(1)
    SMALL[:] = LARGE[:] = settings.centre[:] = 0
    model = fl.Custom(
        on_route(lambda v: -((v[0] - small_entry() - LARGE[-1] - SHIFT - closed_over[0] - settings.centre[0]) ** 2)),
        [0],
    )
    assert fl.laplace(model).mode == pytest.approx([0], abs=1e-9)
    for total, array in enumerate([SMALL, LARGE, closed_over, settings.centre], start=1):
        array[:] = 1
        assert fl.laplace(model).mode == pytest.approx([total])
    monkeypatch.setattr(sys.modules[__name__], "SHIFT", 2.0)
    assert fl.laplace(model).mode == pytest.approx([6])
    assert route_of(model) == on_route.name


def test_changed_globals_are_seen_by_jitted_functions_too():
    helper = types.ModuleType("helper")
    exec(
        "import numba, numpy as np\nmean = np.ones(1)\nlogp = numba.njit(lambda v: -(v[0] - mean[0]) ** 2)",
        vars(helper),
    )
    for mean in (1, 5):
        helper.mean = np.full(1, mean)
        for logp in (helper.logp, lambda v: helper.logp(v)):
            assert fl.laplace(fl.Custom(logp, [0])).mode == pytest.approx([mean])


def test_a_forgotten_return_is_not_a_density(on_route):
    with pytest.raises(TypeError, match="returned None"):
        fl.sample(fl.Custom(on_route(lambda v: -(v[0] ** 2) if v[0] < 1 else None), [0]), rng=0)


def test_mass_within_rounding_error_of_a_bound_is_an_error():
    with pytest.raises(fl.InferenceError, match="rounding error of its bound 1"):
        fl.fit(fl.Custom(lambda v: -0.98 * np.log(v[0] * (1 - v[0])), [0.5], bounds=[(0, 1)]), rng=0)


def test_a_steep_undeclared_edge_is_not_taken_for_a_funnel():
    model = fl.Custom(lambda v: 2 * np.log(v[0]) - v[0], [1])
    for seed in range(10):
        assert_matches(fl.fit(model, method="mcmc", rng=seed).draws, stats.gamma(3))


def test_a_function_may_overwrite_its_argument(on_route):
    def logp(v):
        v -= 3
        return -0.5 * v @ v

    assert_matches(fl.sample(fl.Custom(on_route(logp), [0]), rng=0), stats.norm(3))


@pytest.mark.parametrize("x0", [[0, 0, 0], [1, 2, 3]])  # at zero, the wrong sign makes no difference
def test_wrong_derivatives_are_named(x0):
    flip, args = np.array([1, -1, 1]), (np.zeros(3), np.eye(3) + 0.0)
    with pytest.raises(ValueError, match=r"grad is wrong in coordinate 1 \(b\)"):
        fl.Custom(normal, x0, grad=lambda v, *args: flip * normal_grad(v, *args), args=args, names=list("abc"))
    for grad in (normal_grad, None):
        with pytest.raises(ValueError, match=r"hess is wrong in coordinate 1 .* and coordinate 1"):
            fl.Custom(normal, x0, grad=grad, hess=lambda v, *args: -np.diag(flip), args=args)


def schools(v, y, sigma, centred):
    mu, tau = v[0], v[1]
    theta, z = (v[2:], (v[2:] - mu) / tau) if centred else (mu + tau * v[2:], v[2:])
    prior = -0.5 * (mu / 5) ** 2 - np.log1p((tau / 5) ** 2) - 0.5 * z @ z - centred * len(y) * np.log(tau)
    return prior - 0.5 * np.sum(((y - theta) / sigma) ** 2)


def grouped(centred):
    y, sigma = np.array([21.0, 5, -6, 9, 0, 3, 14]), np.array([14.0, 9, 15, 12, 10, 11, 9])
    return (
        fl.Custom(
            schools,
            [0, 1, *np.zeros(7)],
            args=(y, sigma, centred),
            bounds=[None, (0, None), *[None] * 7],
            names=["mu", "tau", *"abcdefg"],
        ),
        y,
        sigma,
    )


def test_a_hierarchical_model_against_quadrature():
    model, y, sigma = grouped(centred=False)
    tau = np.linspace(0.005, 200, 20_000)
    log_mass = [stats.multivariate_normal(cov=25 + np.diag(sigma**2 + t**2)).logpdf(y) for t in tau[::10]]
    mass = special.softmax(np.interp(tau, tau[::10], log_mass) - np.log1p((tau / 5) ** 2))
    for seed in range(20):  # some diverge only once the run is extended, and must then go on with smaller steps
        run = fl.fit(model, method="mcmc", rng=seed).draws
        assert abs(run.mean[1] - mass @ tau) < 4 * run.mcse_mean[1]


def test_sample_reports_a_funnels_divergences_and_fit_overcomes_them():
    model = grouped(centred=True)[0]
    with pytest.raises(fl.InferenceError, match=r"unbounded.*along tau"):
        fl.laplace(model)
    run = fl.sample(model, method="nuts", rng=0)
    assert run.divergences > 0
    assert f"{run.divergences} divergent" in str(run)
    centred, non_centred = (fl.fit(grouped(form)[0], method="mcmc", rng=0).draws for form in (True, False))
    assert abs(centred.mean[1] - non_centred.mean[1]) < 4 * np.hypot(centred.mcse_mean[1], non_centred.mcse_mean[1])


def test_auto_takes_split_hmc_only_where_it_mixes():
    assert fl.sample(fl.Custom(normal, np.zeros(5), args=(np.ones(5), np.eye(5) + 3)), rng=0).method == "hmc"
    # Sharp at the mode and wide elsewhere, so that Laplace's metric is far too narrow and NUTS must learn its own.
    pointed = fl.Custom(lambda v: -np.sqrt(1e-4 + (v[0] + v[1]) ** 2) - 0.5 * (v[0] - v[1]) ** 2, [1, 1])
    run = fl.sample(pointed, draws=2000, rng=0)
    assert run.method == "nuts"
    assert run.evaluations / run.ess_bulk.min() < 50
    assert np.all(np.abs(run.sd - np.sqrt(3) / 2) < 4 * run.mcse_sd + 1e-3)


def test_leaves_a_saddle():
    assert np.abs(fl.laplace(fl.Custom(lambda v: -((v[0] ** 2 - 1) ** 2), [0])).mode) == pytest.approx([1])


@pytest.mark.parametrize(
    ("logp", "x0", "message", "law"),
    [
        (lambda v: -(v[0] ** 4), 0, "curvature vanishes", stats.gennorm(4)),
        (lambda v: -(v[0] ** 4), 2, "curvature vanishes", stats.gennorm(4)),
        (lambda v: -abs(v[0] - 1), 3, "kink", stats.laplace(1)),
        (lambda v: -v[0] if v[0] > 0 else math.nan, 1, "boundary", stats.expon()),
        (lambda v: 0.0 if 0 < v[0] < 1e4 else -math.inf, 1, "curvature vanishes", stats.uniform(0, 1e4)),
    ],
)
def test_a_proper_posterior_without_a_mode_is_sampled(logp, x0, message, law):
    model = fl.Custom(logp, x0)
    with pytest.raises(fl.InferenceError, match=message):
        fl.laplace(model)
    post = fl.fit(model, rng=0)
    assert post.mode is post.laplace is None
    assert abs(post.mean[0] - law.mean()) < 0.1 * law.std()
    assert abs(post.sd[0] / law.std() - 1) < 0.1
    run = fl.fit(model, method="mcmc", rng=0).draws
    assert_matches(run, law)
    assert (run.undefined > 0) == np.isfinite(law.support()[0])
    assert_matches(fl.sample(model, method="rw", draws=10_000, rng=0), law)


@pytest.mark.parametrize(
    ("logp", "x0", "names"),
    [
        (lambda v: -((v[0] + v[1]) ** 2) - v[2] ** 2 - 100, [1, 2, 3], r"v\[0\], v\[1\],"),
        (lambda v: min(v[0], 0), [-1], r"v\[0\]"),
        (lambda v: v[1] - v[0] ** 2, [0, 0], r"along v\[1\]"),
        (lambda v: -np.log1p(np.exp(-v[0])), [0], r"v\[0\]"),
        (lambda v: -0.25 * np.log(1e-2 + abs(v[0])), [1], r"v\[0\]"),
    ],
)
def test_an_improper_posterior_is_an_error(logp, x0, names):
    for algorithm in (fl.sample, fl.fit):
        with pytest.raises(fl.InferenceError, match=f"(?s){names}.*improper"):
            algorithm(fl.Custom(logp, x0), rng=0, progress=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x0": [-1, 1]}, "logp is not finite at x0"),
        ({"x0": [[1, 1]]}, "x0 must be a vector"),
        ({"x0": [1, np.nan]}, "x0 has 1 value"),
        ({"logp": lambda v: -v}, "one number"),
        ({"grad": lambda v: 1.0}, r"grad returned shape \(\)"),
        ({"bounds": [(0, None)]}, "for each of the 2"),
        ({"bounds": [(0, 1), (0, 2)]}, "not strictly inside"),
        ({"bounds": [(2, 0), None]}, "low < high"),
        ({"names": ["a"]}, "names must have"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        fl.Custom(**{"logp": lambda v: np.sum(np.log(v) - v), "x0": [1, 1], **changes})


def test_habits_from_emcee_are_told_what_to_write():
    for blobs in (1.0,), (1.0, 2.0):
        with pytest.raises(ValueError, match=r"blobs, pass lambda \*a: logp\(\*a\)\[0\]"):
            fl.Custom(lambda v, rest: (-v @ v, *rest), [0.0, 0.0], args=(blobs,))
    with pytest.raises(ValueError, match="walkers, pass one of them"):
        fl.Custom(lambda v: -v @ v, np.zeros((32, 2)))
