import pickle
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from benchmarks import hypers
from benchmarks.promise.exact import Exact
from fastlap import Hyper
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import StandardisedPosterior
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.families import Gaussian, NegativeBinomial, Robit
from fastlap.priors import Flat, Gamma, Normal, Roughness, Sobolev, StudentT
from support import reference
from support.promise import assert_promise
from support.routes import InPython

RNG = np.random.default_rng(0)
X, COUNTS, POINTS = RNG.normal(size=(40, 2)) + np.array([0, 100]), RNG.poisson(2, 40), RNG.beta(2, 4, 200)
PAIRS, PRODUCT = POINTS.reshape(-1, 2), fl.bases.Tensor(fl.bases.BSpline(4, (0, 1)), fl.bases.BSpline(5, (0, 1)))
Pair = namedtuple("Pair", "data scale")


def scaled(v, pair, centre):
    return -np.sum(((pair.data - v[0]) / pair.scale) ** 2 + (v[1] - centre) ** 2) / 2 - 3 * np.log(pair.scale)


def scaled_grad(v, pair, centre):
    return np.array([np.sum(pair.data - v[0]) / pair.scale**2, 3 * (centre - v[1])])


def uncompiled(v, pair, centre):
    return stats.norm.logpdf(pair.data, v[0], pair.scale).sum() - 1.5 * (v[1] - centre) ** 2


def custom(logp, a, b, c, **options):
    return fl.Custom(logp, [0, 1], args=(Pair(POINTS[:3], a), b), prior=Normal(c), bounds=[None, (0, None)], **options)


# Each takes three numbers or Hypers, and uses the first so many.
BUILDERS = {
    "robit": (2, lambda a, b, _: fl.GLM(X, COUNTS > 1, family=Robit(a), prior=Normal([30, b, b]))),
    "negative binomial": (1, lambda a, *_: fl.GLM(X, COUNTS, family=NegativeBinomial(a))),
    "sigma inferred": (1, lambda a, *_: fl.GLM(X, COUNTS, family="gaussian", prior=Normal(precision=a, mean=0.1))),
    "one in two places": (2, lambda a, b, _: fl.GLM(X, COUNTS, family=Gaussian(a), prior=Normal([b, a, a]))),
    "sobolev": (1, lambda a, *_: fl.LogDensity(POINTS, basis=fl.bases.Cosine(6, (0, 1)), prior=Sobolev(2, a))),
    "roughness": (1, lambda a, *_: fl.LogDensity(POINTS, basis=fl.bases.BSpline(7, (0, 1)), prior=Roughness(2, a))),
    "roughness of a product": (1, lambda a, *_: fl.LogDensity(PAIRS, basis=PRODUCT, prior=Roughness(2, a))),
    "roughness with trends": (
        1,
        lambda a, *_: fl.LogDensity(PAIRS, basis=PRODUCT, prior=Roughness(2, a, trend_scale=3)),
    ),
    "custom": (3, lambda *h: custom(scaled, *h)),
    "custom with a gradient": (3, lambda *h: custom(scaled, *h, grad=scaled_grad)),
    "custom, not compiled": (3, lambda *h: custom(InPython(uncompiled), *h)),
}


@pytest.mark.parametrize("case", BUILDERS)
def test_the_joint_density_is_the_fixed_one_times_the_prior(case, rng):
    (count, build), priors = BUILDERS[case], [Gamma(2, 0.5), None, StudentT(4, 2)]
    model = build(*(Hyper(0.5, 8, prior) for prior in priors))
    v = rng.normal(size=model.dim) / 10 * np.append(1 / model.coordinates.units, [10] * count)
    h = 0.5 + 7.5 * special.expit(v[-count:])
    laws = stats.gamma(2, scale=2), stats.loguniform(0.5, 8), stats.t(4, scale=2)
    of_h = sum(law.logpdf(one) - np.log(law.cdf(8) - law.cdf(0.5)) for law, one in zip(laws, h, strict=False))
    of_h += np.log((h - 0.5) * (8 - h) / 7.5).sum()
    fixed = build(*h, *[1] * (3 - count))
    assert model.at(h).names == fixed.names == model.names[:-count]
    assert model.at(h).logp(v[:-count]) == pytest.approx(fixed.logp(v[:-count]), abs=1e-6)
    assert model.logp(v) == pytest.approx(fixed.logp(v[:-count]) + of_h, abs=1e-6)
    assert_allclose(model.grad(v), reference.central_differences(model.logp, v, 1e-6), rtol=1e-5, atol=1e-5)
    assert pickle.loads(pickle.dumps(model)).logp(v) == model.logp(v)


@pytest.mark.parametrize("case", ["robit", "roughness", "custom with a gradient", "finney"])
def test_the_stand_in_has_the_same_density_and_a_right_gradient(simd_path, case, rng):
    model = hypers.finney().model if case == "finney" else BUILDERS[case][1](*(Hyper(0.5, 8) for _ in range(3)))
    stand_in = StandardisedPosterior(Standardisation(joint := WithHypers(model), 1))
    target = stand_in.target()

    def unconstrained(point):
        point = point[None].copy()
        stand_in.to_user_scale(point)
        return joint.coordinates.bounds.unconstrain("point", point)[0]

    for point in rng.normal(size=(4, model.dim)) * [[0.5], [1], [1], [2]]:
        value, gradient = target(point, 1)
        assert_allclose(gradient, reference.central_differences(lambda v: target(v, 0)[0], point), rtol=1e-4, atol=1e-5)
        log_volume = np.linalg.slogdet(reference.central_differences(unconstrained, point))[1]
        assert value + stand_in.log_constant == pytest.approx(model.logp(unconstrained(point)) + log_volume, abs=1e-4)


def two_lumps(v, scale):
    lumps = np.logaddexp(-np.sum((v - 3) ** 2) / 2 / scale**2, -np.sum(((v + 3) * [1, 2]) ** 2) / 2 / scale**2)
    return lumps - 2 * np.log(scale) - 20 * np.log(scale / 0.5) ** 2


def test_each_mode_is_carried_to_the_standard_coordinates(rng):
    model = fl.Custom(two_lumps, [2, 2], args=(Hyper(0.2, 1),))
    stand_in = StandardisedPosterior(Standardisation(WithHypers(model), 1))
    modes = stand_in.modes(rng, 1)
    for mode, centre, sds in zip(modes, [3, -3], [[0.5, 0.5], [0.5, 0.25]], strict=True):
        points = mode.centre + mode.precision.unwhiten(np.vstack([np.zeros(3), np.eye(3)[:2]]))
        stand_in.to_user_scale(points)
        assert_allclose(points[0], [centre, centre, 0.5], atol=0.05)
        deviations = (points[1:] - points[0])[:, :2] / sds
        assert_allclose(deviations.T @ deviations, np.eye(2), atol=0.05)


@pytest.mark.parametrize(("n", "p", "signal"), [(30, 3, 1), (50, 120, 1), (50, 40, 0)])
def test_fit_integrates_over_a_prior_scale(n, p, signal, rng):
    X = rng.normal(size=(n, p)) * 2 / np.sqrt(p)
    y, scales = signal * X @ rng.normal(size=p) + rng.normal(size=n), np.geomspace(1e-3, 30, 600)
    covs = np.linalg.inv(X.T @ X + np.eye(p) / scales[:, None, None] ** 2)
    means, sds = covs @ (y @ X), np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
    log_evidences = [stats.multivariate_normal(cov=np.eye(n) + s * s * X @ X.T).logpdf(y) for s in scales]
    mass, ends = special.softmax(log_evidences), np.zeros((2, p))
    for step in 20 * 0.5 ** np.arange(30):
        ends += step * np.sign([[0.025], [0.975]] - mass @ special.ndtr((ends[:, None] - means) / sds))
    mean = np.append(mass @ means, mass @ scales)
    sd = np.sqrt(np.append(mass @ (sds**2 + means**2), mass @ scales**2) - mean**2)
    exact = Exact(mean, sd, np.vstack([ends.T, np.interp([0.025, 0.975], mass.cumsum() - mass / 2, scales)]))

    model = fl.GLM(X, y, family=Gaussian(1), prior=Normal(Hyper(1e-3, 30)), intercept=False)
    fit = assert_promise(model, exact, 4)
    assert (fit.mode, fit.laplace, fit.names[-1]) == (None, None, "prior_scale")
    if fit.method == "importance":
        assert fit.log_evidence == pytest.approx(special.logsumexp(log_evidences) - np.log(600), abs=0.05)
    run = fl.sample(model, draws=2000, rng=0)
    assert np.all(np.abs(run.mean - mean) < 4.5 * run.mcse_mean)


def test_finneys_joint_posterior_and_its_predictions():
    """The exact values are by quadrature."""
    model, (rows, y, _) = hypers.finney().model, hypers.finney_data()
    fit = fl.GLMFit(fl.fit(model, rng=0))
    assert np.all(np.abs(fit.mean - [-19.143, 30.094, 25.720, 3.878]) < 0.1 * fit.sd)
    assert_allclose(fit.interval()[-1], [0.312, 31.47], atol=0.2 * fit.sd[-1])
    draws = fit.sample(50, rng=0)
    chances = special.stdtr(draws[:, -1:], (2 * y - 1) * (draws[:, :3] @ rows.T))
    assert_allclose(fit.log_likelihood(draws), np.log(chances), atol=1e-10)
    draws = fit._answer.points
    chances = special.stdtr(draws[:, -1:], draws[:, :3] @ rows[:4].T)
    expected = [chances.mean(axis=0), *np.quantile(chances, [0.1, 0.9], axis=0)]
    assert_allclose(fit.predict(rows[:4], level=0.8), expected, rtol=1e-9)

    fixed = fl.fit(model.at(0.48693), rng=0)
    assert np.all(np.abs(fixed.mean - [-31.168, 48.681, 41.625]) < 0.1 * fixed.sd)
    assert fixed.log_evidence == pytest.approx(-18.1794, abs=0.03)


def test_sampling_from_a_given_start_agrees():
    model = BUILDERS["negative binomial"][1](Hyper(0.5, 50))
    plain, standardised = (fl.sample(model, draws=2000, init=init, rng=0) for init in ([0.5, 0, 0, 5], None))
    assert np.all(np.abs(plain.mean - standardised.mean) < 4 * np.hypot(plain.mcse_mean, standardised.mcse_mean))


def test_a_density_may_leave_its_smoothness_unknown():
    fit, x = (
        fl.density(POINTS, bounds=(0, 1), prior=Roughness(2, Hyper(0.1, 1e5), trend_scale=5), rng=0),
        np.linspace(0.1, 0.6, 6),
    )
    low, high = fit.band(x)
    assert np.all((low < fit.pdf(x)) & (fit.pdf(x) < high))
    best = max(np.geomspace(0.1, 1e5, 300), key=lambda w: fl.laplace(fit.model.at(w)).log_evidence)
    assert_allclose(
        fit.pdf(x),
        fl.density(POINTS, bounds=(0, 1), prior=Roughness(2, best, trend_scale=5), method="laplace").pdf(x),
        rtol=0.01,
    )
    assert "The curve is the mode under this prior: a penalty on roughness" in str(fit)


def test_same_bits_on_any_number_of_threads():
    assert_array_equal(*(fl.fit(hypers.finney().model, rng=1, threads=threads).mean for threads in (1, 2)))


def test_a_gamma_prior_on_a_users_coordinates():
    model = fl.Custom(lambda v: 3 * np.log(v[0]) - v[0], [1], prior=Gamma(2, 0.5), bounds=[(0, None)])
    assert model.logp([0.4]) == pytest.approx(1.2 - np.exp(0.4) + stats.gamma(2, scale=2).logpdf(np.exp(0.4)) + 0.4)
    assert fl.laplace(model).precision[0, 0] == pytest.approx(5, rel=1e-6)


def test_bad_input():
    model, four = BUILDERS["robit"][1](Hyper(1, 9), Hyper(1, 9), None), [Hyper(1, 2) for _ in range(4)]
    for call, error, message in [
        (lambda: Hyper(2, 1), ValueError, "high=1 must be above low=2"),
        (lambda: Hyper(0, np.inf), ValueError, "high must be between"),
        (lambda: Hyper(-1, 1, Gamma(1, 1)), ValueError, "may be negative"),
        (lambda: Hyper(1, 2, Normal(Hyper(1, 2))), ValueError, "fully known"),
        (lambda: Robit(Hyper(0, 10)), ValueError, "low end above zero"),
        (lambda: Sobolev(Hyper(1, 2), 1), TypeError, r"s must be a number, not Hyper\(1, 2\)"),
        (lambda: StudentT(3, Hyper(1, 2)), TypeError, "scale holds Hyper"),
        (lambda: fl.GLM(X, COUNTS, family="poisson", prior=Gamma(1, 1)), ValueError, "Intercept may be negative"),
        (lambda: fl.GLM(X, COUNTS, family=Gaussian(four[0]), prior=Normal(four[1:])), ValueError, "limit of 3"),
        (lambda: fl.Custom(lambda v, h: -v @ v, [0], args=([four[0]],)), TypeError, "list that holds a Hyper"),
        (lambda: fl.Custom(np.sum, [2], prior=Normal(four[0]), bounds=[(1, 3)]), ValueError, "cut off a part"),
        (lambda: fl.laplace(model), ValueError, r"df, prior_scale.*model.at\(h\)"),
        (lambda: fl.fit(model, method="laplace"), ValueError, r"model.at\(h\)"),
        (lambda: model.at(2), ValueError, "one value for each"),
        (lambda: model.at([2, 10]), ValueError, "outside Hyper"),
        (lambda: model.at([2, 2]).at(2), ValueError, "has no hyperparameter"),
        (
            lambda: fl.fit(fl.GLM(X[:, [0, 0]], COUNTS, family=NegativeBinomial(four[0]), prior=Flat())),
            fl.InferenceError,
            "flat along",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_a_dispersion_keeps_its_posterior_as_a_hyper(family):
    model = fl.GLM(X, COUNTS, family=family, prior=Normal(Hyper(0.01, 10)))
    stand_in, v = model.with_scale_as_hyper(), np.array([0.2, 0.1, 0.003, 1.5, 0.7])
    assert (len(stand_in.hypers), stand_in.names) == (2, model.names)
    densities = []
    for one in (model, stand_in):
        bounds = WithHypers(one).coordinates.bounds
        densities.append(one.logp(bounds.unconstrain("v", v)) - np.log(bounds.slopes(v)).sum())
    assert densities[0] == pytest.approx(densities[1], abs=1e-9)
