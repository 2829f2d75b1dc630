"""Centred hierarchies keep the promise with no hint, in coordinates whose Jacobian is exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import fastlap as fl
from benchmarks.funnels import Hierarchy
from benchmarks.own_models import models
from benchmarks.promise import hierarchies, problems
from benchmarks.promise.exact import from_marginals
from fastlap._util.threads import serial_blas
from fastlap.engine.fit import LADDERS
from fastlap.engine.hierarchies import axes, ramps
from fastlap.engine.hierarchies.posterior import moved_through
from fastlap.engine.hierarchies.search import hierarchy_of
from fastlap.engine.laplace.mode_search import modes_of
from fastlap.engine.last_rung import mcmc
from support.promise import assert_errors_keep_promise, assert_promise


def own_model(name):
    module = models.load(name)
    return fl.Custom(module.logp, module.x0, args=module.args, bounds=module.bounds)


def evenly_spread(size, spread, **options):
    return Hierarchy(spread * stats.norm.ppf((np.arange(size) + 0.5) / size), np.ones(size), **options)


def eight_schools():
    module = models.load("schools")
    return own_model("schools"), Hierarchy(module.y, module.errors).exact()


def scales_of(hierarchy):
    return {scale.coordinate for scale in hierarchy.given_scales.scales}


def linear(structure, sds=(0.2, 0.5), groups=12):
    return hierarchies.linear_hierarchy(structure, groups, sds, np.random.default_rng(0))


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_eight_schools(method):
    post = assert_promise(*eight_schools(), 4, method=method)
    assert post.method == {"auto": "importance", "mcmc": "mcmc"}[method]


def test_sample_has_no_funnel_either():
    model, exact = eight_schools()
    run = fl.sample(model, draws=5000, rng=0)
    assert run.divergences < 0.002 * len(run.pooled)
    assert_array_equal(np.abs(run.mean - exact.mean) < 4 * exact.sd / np.sqrt(run.ess_bulk), True)
    below = run.pooled[:, 1] < exact.ends[1, 0]
    assert below.mean() == pytest.approx(0.025, abs=4 * np.sqrt(0.025 / run.ess_tail[1]))


@pytest.mark.parametrize("form", range(4), ids=["sd", "log sd", "variance", "precision"])
def test_a_neck_that_chains_miss_without_diverging(form):
    problem = evenly_spread(30, 1.38, form=form, prior=3 if form == 3 else 1)
    assert_promise(problem.model(), problem.exact(), 4)


@pytest.mark.parametrize("method", ["auto", "mcmc"])
@pytest.mark.parametrize("dim", [2, 10])
def test_neals_funnel(dim, method):
    """Its sds come from 3 sds out in the scale, and have a kurtosis of 24,000."""
    post = assert_promise(*hierarchies.neal(dim, 3.0), 4, method=method)
    assert post.log_evidence == pytest.approx(dim / 2 * np.log(2 * np.pi) + np.log(3), abs=0.2)


@pytest.mark.parametrize("structure", hierarchies.STRUCTURES)
@pytest.mark.parametrize(("unit", "declares_bounds"), [(1, True), (1e3, False), (1e-3, True)])
def test_structures_units_and_undeclared_bounds(structure, unit, declares_bounds):
    problem = linear(structure, groups=8)
    assert_promise(problem.model(unit, declares_bounds), problem.exact(unit), 2)


@pytest.mark.parametrize(("law", "is_binary"), [(0, True), (1, False)])
def test_counts_match_quadrature(law, is_binary, rng):
    assert_promise(*hierarchies.count_hierarchy(15, 0.3, law, is_binary, rng), 3)


def test_a_function_with_no_gradient():
    problem = evenly_spread(5, 1.2)

    def logp(v, y):
        mu, tau, *effects = map(float, v.tobytes() and v)  # bytes are neither recorded nor compiled
        spread = sum(((effect - mu) / tau) ** 2 + (effect - one) ** 2 for effect, one in zip(effects, y, strict=True))
        return -np.log1p((tau / 5) ** 2) - mu**2 / 50 - spread / 2 - len(y) * np.log(tau)

    model = fl.Custom(logp, [0, 1, *np.zeros(5)], args=(tuple(problem.y),), bounds=[None, (0, None), *[None] * 5])
    assert not model.compiled
    assert_promise(model, problem.exact(), 1)


def test_the_evidence():
    model, module = own_model("schools"), models.load("schools")

    def joint(tau):
        cov = 25 + np.diag(tau**2 + module.errors**2)
        return stats.halfcauchy.pdf(tau, scale=5) * stats.multivariate_normal.pdf(module.y, cov=cov)

    exact = np.log(integrate.quad(joint, 0, np.inf, epsabs=0)[0])
    assert fl.fit(model, rng=0).log_evidence == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(("structure", "least_sparse"), [("nested", 200), ("nested", 0), ("crossed", 0), ("slopes", 0)])
def test_the_jacobian_and_the_gradient_are_those_of_the_map(structure, least_sparse, monkeypatch, rng):
    """Some of these points lie past the last nodes."""
    monkeypatch.setattr(axes, "LEAST_SPARSE", least_sparse)
    model = linear(structure).model().prepared()
    hierarchy = hierarchy_of(model, [], 1)
    assert scales_of(hierarchy) == {0, 1}
    standardised, steps = hierarchy.plain, 1e-5 * np.eye(model.dim)
    target = standardised.target()
    for spread in (1, 1, 2):
        z = standardised.gaussian.centre + spread * rng.normal(size=model.dim)
        jacobian = (standardised.originals(z + steps) - standardised.originals(z - steps)) / 2e-5
        point = moved_through(standardised._layers, z[None])[0]
        expected = model.target()(point, 0)[0] + model.log_constant + np.linalg.slogdet(jacobian)[1]
        assert target(z, 0)[0] + standardised.log_constant == pytest.approx(expected, abs=1e-3)
        assert target.values(z[None])[0] == pytest.approx(target(z, 0)[0], abs=1e-6)
        assert_allclose(target(z, 1)[1], (target.values(z + steps) - target.values(z - steps)) / 2e-5, 1e-4, 1e-4)


def test_hundreds_of_groups_get_sparse_axes():
    problem = evenly_spread(700, 1.05)
    model = problem.model()
    assert "SparseAffine" in [type(layer).__name__ for layer in hierarchy_of(model.prepared(), [], 1).plain._layers]
    assert_promise(model, problem.exact(), 1)


@pytest.mark.parametrize("name", ["growth", "item_response"])
def test_several_scales_are_found(name):
    hierarchy = hierarchy_of(own_model(name).prepared(), [], 1)
    assert {"growth": {2, 3}, "item_response": {1, 2}}[name] <= scales_of(hierarchy)


@pytest.mark.parametrize("seed", [2, 3, 6])  # in each of which one is at first taken for a scale
@serial_blas
def test_a_discrimination_is_an_effect_and_not_a_scale(seed):
    """Each narrows all the abilities. Were one held as a scale, the funnel of the discriminations' sd would remain."""
    rng, module = np.random.default_rng(seed), models.load("item_response")
    odds = rng.lognormal(0, 0.5, (20, 1)) * (rng.normal(size=100) - rng.normal(-1, 2.2, (20, 1)))
    model = fl.Custom(module.logp, module.x0, args=(1 * (rng.logistic(size=odds.shape) < odds),), bounds=module.bounds)
    scales = {scale.coordinate: scale for scale in hierarchy_of(model.prepared(), [], 1).given_scales.scales}
    assert {2} <= set(scales) <= {1, 2, 3}
    assert set(range(104, 124)) <= set(scales[2].members)


def test_an_autoregression_with_normal_noise_matches_its_marginal_form(rng):
    """The persistence widens the mean without limit. With the states integrated out there is no funnel."""
    y = np.cumsum(rng.normal(0, 0.25, 60)) * 0.7 + rng.normal(size=60)
    lags = np.abs(np.subtract.outer(range(60), range(60)))

    def prior(v):
        return stats.norm.logpdf(v[0], 0, 3) + stats.halfnorm.logpdf(v[2])

    def centred(v, y):
        mu, phi, sigma, h = v[0], v[1], v[2], v[3:]
        states = stats.norm.logpdf(h[1:], mu + phi * (h[:-1] - mu), sigma).sum()
        return prior(v) + stats.norm.logpdf(h[0], mu, sigma / np.sqrt(1 - phi**2)) + states - np.sum((y - h) ** 2) / 2

    phi, sigma = np.meshgrid(np.tanh(np.linspace(-4, 6, 90)), np.linspace(0.01, 2, 60), indexing="ij")
    covs = 9 + np.eye(60) + (sigma**2 / (1 - phi**2))[..., None, None] * phi[..., None, None] ** lags
    logs = -(np.linalg.slogdet(covs)[1] + np.linalg.solve(covs, y) @ y + sigma**2) / 2 + np.log1p(-(phi**2))
    masses = special.softmax(logs)
    means = np.array([np.sum(masses * one) for one in (phi, sigma)])
    sds = np.sqrt([np.sum(masses * one**2) for one in (phi, sigma)] - means**2)

    model = fl.Custom(centred, [0, 0.5, 1, *np.zeros(60)], args=(y,), bounds=[None, (-1, 1), (0, None), *[None] * 60])
    post = fl.fit(model, rng=0)
    assert_errors_keep_promise([np.max(np.abs([post.mean[1:3] - means, post.sd[1:3] - sds]) / sds) / 0.1])


def test_heavy_tailed_positive_effects_are_weighted_back(monkeypatch):
    """With no data each effect is lognormal given the scale, which is nearly known."""

    def logp(v):
        return stats.lognorm.logpdf(v[0], 0.05, scale=0.9) + stats.lognorm.logpdf(v[1:], v[0]).sum()

    scales = 0.9 * np.exp(0.05 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000))
    mean, square = np.exp(scales**2 / 2).mean(), np.exp(2 * scales**2).mean()
    exact = from_marginals([stats.lognorm(0.05, scale=0.9)] * 4)
    exact.mean[1:], exact.sd[1:] = mean, np.sqrt(square - mean**2)
    logs = np.linspace(-5, 5, 2001)
    exact.ends[1:] = np.exp(np.interp([0.025, 0.975], stats.norm.cdf(logs[:, None] / scales).mean(axis=1), logs))

    def with_a_neck(v):
        return logp(v[:4]) + stats.norm.logpdf(v[4]) + stats.norm.logpdf(v[5:], 0, np.exp(v[4] / 3)).sum()

    model = fl.Custom(with_a_neck, np.ones(15), bounds=[(0, None)] * 4 + [None] * 11)
    monkeypatch.setitem(LADDERS, "auto", [mcmc])
    post = fl.fit(model, rng=0)
    assert "weighted to reach far tails" in post.diagnostics
    errors = [np.abs(post.mean[:4] - exact.mean) / 0.1, np.abs(post.sd[:4] - exact.sd) / 0.1]
    assert_errors_keep_promise([np.max([*errors, *np.abs(post.interval()[:4] - exact.ends).T / 0.2] / exact.sd)])


def test_a_negligible_tail_without_a_variance_is_left_out_and_named(monkeypatch):
    """The log of v[0] is a t. The reference ends where the far tail begins."""
    law = stats.t(8, scale=0.5)

    def logp(v):
        neck = stats.norm.logpdf(v[1]) + stats.norm.logpdf(v[2:], 0, np.exp(v[1] / 3)).sum()
        return law.logpdf(np.log(v[0])) - np.log(v[0]) + neck

    monkeypatch.setitem(LADDERS, "auto", [mcmc])
    post = fl.fit(fl.Custom(logp, np.ones(12), bounds=[(0, None)] + [None] * 11), rng=0)
    assert "v[0] may have no variance" in post.check
    end = ramps.FAR_REACHES * law.ppf(ramps.START_QUANTILE)
    mean, square = (law.expect(lambda t, power=power: np.exp(power * t), ub=end) for power in (1, 2))
    sd, ends = np.sqrt(square - mean**2), np.exp(law.interval(0.95))
    errors = [abs(post.mean[0] - mean) / 0.1, abs(post.sd[0] - sd) / 0.1, *np.abs(post.interval()[0] - ends) / 0.2]
    assert_errors_keep_promise([max(errors) / sd])


def test_a_variance_that_does_not_exist_is_refused():
    """The data leave room for an sd of zero, where a precision is infinite."""
    with pytest.raises(fl.InferenceError, match="sd of tau cannot be found"):
        fl.fit(evenly_spread(10, 1, form=3, prior=0).model(), rng=0)


def test_mirror_images_are_not_lost():
    """The data see only the square of a loading, so its mean is zero."""
    y = 2 + 0.5 * stats.norm.ppf((np.arange(8) + 0.5) / 8)

    def logp(v):
        loading, tau, effects = v[0], v[1], v[2:]
        return stats.norm.logpdf(effects, 0, tau).sum() - tau - 2 * np.sum((y - loading**2 - effects) ** 2)

    model = fl.Custom(logp, [1, 1, *np.zeros(8)], bounds=[None, (0, None), *[None] * 8])
    assert hierarchy_of(model.prepared(), [], 1) is not None
    try:
        draws = fl.fit(model, rng=0).sample(2000, rng=0)
    except fl.InferenceError as refusal:
        draws = refusal.partial.pooled
    assert np.mean(draws[:, 0] < 0) == pytest.approx(0.5, abs=0.1)


def test_correlated_slopes_by_a_multivariate_normal(rng):
    assert_promise(*hierarchies.correlated_slopes(rng), 1)


@pytest.mark.parametrize(("least", "raises"), [(1e-4, False), (0.3, True)])
def test_an_exception_in_the_neck_matters_only_with_mass(least, raises):
    """SciPy's multivariate normal raises so, once one sd is a tiny share of another."""
    module, exact = models.load("schools"), eight_schools()[1]

    def logp(theta):
        if theta[1] < least:
            raise np.linalg.LinAlgError("singular")
        return module.logp(theta, *module.args)

    model = fl.Custom(logp, module.x0, bounds=module.bounds)
    if raises:
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            fl.fit(model, rng=0)
    else:
        assert_promise(model, exact, 3)


@pytest.mark.parametrize("sizes", [(3, 4), (150, 100), (300,)])
def test_funnels_with_no_location(sizes):
    """Then every axis has an owner."""
    owner = np.repeat(range(len(sizes)), sizes)

    def logp(v):
        log_sds = v[: len(sizes)]
        return (
            stats.norm.logpdf(log_sds, 0, 0.7).sum()
            + stats.norm.logpdf(v[len(sizes) :], 0, np.exp(log_sds)[owner]).sum()
        )

    post = fl.fit(fl.Custom(logp, np.ones(len(sizes) + len(owner))), rng=0)
    sds = np.append(np.full(len(sizes), 0.7), np.full(len(owner), np.exp(0.7**2)))
    assert_errors_keep_promise([np.max(np.abs([post.mean / sds, post.sd / sds - 1])) / 0.1])
    assert post.log_evidence == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("dim", [2, 3, 12])
def test_a_bend_is_no_hierarchy(dim, rng):
    """Given one coordinate it has two arms, and new coordinates would follow only one."""
    for bend in np.geomspace(0.2, 3, 12):
        rotation, box = stats.ortho_group.rvs(dim, random_state=rng), np.full(dim, 1e3)
        model = fl.Custom(problems._boxed_banana, np.zeros(dim), args=(bend, rotation, -box, box)).prepared()
        assert hierarchy_of(model, modes_of(model, rng, 1), 1) is None


def test_the_result_does_not_depend_on_the_threads_and_is_saved(tmp_path):
    model = hierarchies.neal(5, 3.0)[0]
    one, two = (fl.fit(model, method="mcmc", rng=0, threads=threads) for threads in (1, 2))
    assert_array_equal(one.sd, two.sd)
    one.save(tmp_path / "post")
    loaded = fl.load(tmp_path / "post")
    assert (str(loaded), loaded.log_evidence) == (str(one), one.log_evidence)
