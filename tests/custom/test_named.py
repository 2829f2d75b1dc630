"""Parameters by name, and constraints against the Dirichlet, order statistics and the Wishart."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastlap as fl
from benchmarks.promise.exact import from_marginals
from fastlap.custom.layout import Layout
from support.promise import assert_errors_keep_promise

COUNTS = np.array([2.0, 7.0, 1.5, 20.0])
SCALE, DF = np.array([[4.0, 1.0, 0.0], [1.0, 1.0, -0.3], [0.0, -0.3, 0.5]]), 9
Y = np.random.default_rng(0).normal(3, 2, 30)
EVERY_KIND = {
    "a": 0.5,
    "B": [[1, 2, 3], [4, 5, 6]],
    "w": [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]],
    "cuts": [-1, 0, 2.5],
    "S": SCALE,
}
EVERY_BOUND = {"a": (0, 1), "B": ([0, 1, 2], None), "w": "simplex", "cuts": "ordered", "S": "covariance"}


def normal(p, y):
    return stats.norm.logpdf(y, p["mu"], p["sigma"]).sum() - np.sum((p["extra"] - [1, 2]) ** 2)


def dirichlet(p, counts=COUNTS):
    return np.sum((counts - 1) * np.log(p["w"]))


def simplex(logp=dirichlet, **options):
    return fl.Custom(logp, {"w": np.full(4, 0.25)}, bounds={"w": "simplex"}, **options)


def fits(model, **options):
    return [fl.fit(model, rng=seed, progress=False, **options) for seed in range(4)]


def errors_against_draws(fit, draws):
    sd = draws.std(axis=0)
    ends = np.abs(fit.interval() - np.quantile(draws, [0.025, 0.975], axis=0).T).max(axis=1)
    return np.max([np.abs(fit.mean - draws.mean(axis=0)) / 0.1, np.abs(fit.sd - sd) / 0.1, ends / 0.2] / sd)


def test_a_dict_gives_the_fit_of_the_same_vector():
    named = fl.Custom(normal, {"mu": 0, "sigma": 1.0, "extra": np.zeros(2)}, args=[Y], bounds={"sigma": (0, None)})
    flat = fl.Custom(
        lambda v: normal({"mu": v[0], "sigma": v[1], "extra": v[2:]}, Y),
        [0, 1, 0, 0],
        bounds=[None, (0, None), None, None],
    )
    assert named.compiled
    post = fl.fit(named, rng=0)
    assert post.names == ["mu", "sigma", "extra[0]", "extra[1]"]
    assert_allclose(post.mean, fl.fit(flat, rng=0).mean, rtol=1e-6)
    assert {name: draws.shape for name, draws in post.named_draws(5).items()} == {
        "mu": (5,),
        "sigma": (5,),
        "extra": (5, 2),
    }


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_a_simplex_against_the_dirichlet(method):
    model = simplex()
    assert model.compiled
    exact = from_marginals([stats.beta(count, COUNTS.sum() - count) for count in COUNTS])
    found = fits(model, method=method)
    assert_errors_keep_promise([exact.error(fit) for fit in found])
    assert_allclose(found[0].sample(100).sum(axis=1), 1)
    log_beta = special.gammaln(COUNTS).sum() - special.gammaln(COUNTS.sum())
    assert found[0].log_evidence == pytest.approx(log_beta, abs=0.3 if method == "mcmc" else 0.09)


def test_ordered_entries_against_order_statistics(rng):
    model = fl.Custom(lambda p: stats.norm.logpdf(p["c"]).sum(), {"c": [-1, 0, 1, 2]}, bounds={"c": "ordered"})
    draws, found = np.sort(rng.normal(size=(400_000, 4))), fits(model)
    assert model.compiled
    assert_errors_keep_promise([errors_against_draws(fit, draws) for fit in found])
    assert found[0].log_evidence == pytest.approx(-np.log(24), abs=0.09)


def test_a_covariance_against_the_wishart(rng):
    law, precision = stats.wishart(DF, SCALE), np.linalg.inv(SCALE)

    def logp(p):
        return (DF - 4) / 2 * np.linalg.slogdet(p["S"])[1] - np.sum(precision * p["S"]) / 2

    model = fl.Custom(logp, {"S": np.eye(3)}, bounds={"S": "covariance"})
    draws, found = law.rvs(400_000, rng).reshape(-1, 9), fits(model)
    assert model.compiled
    assert_errors_keep_promise([errors_against_draws(fit, draws) for fit in found])
    assert found[0].log_evidence == pytest.approx(logp({"S": SCALE}) - law.logpdf(SCALE), abs=0.09)
    assert found[0].named_draws(7)["S"].shape == (7, 3, 3)


def test_the_maps_invert_each_other_and_the_jacobian_is_their_determinant():
    layout = Layout(EVERY_KIND, EVERY_BOUND)
    values = layout.at(layout.start[None])
    assert_allclose(values[0], np.concatenate([np.ravel(value) for value in EVERY_KIND.values()]), atol=1e-15)
    assert_allclose(layout.coordinates_at(values)[0], layout.start)
    redundant = ["w[0,2]", "w[1,2]", "S[0,1]", "S[0,2]", "S[1,2]"]
    moves, kept = 1e-6 * np.eye(len(layout.start)), ~np.isin(layout.names, redundant)
    jacobian = (layout.at(layout.start + moves) - layout.at(layout.start - moves))[:, kept] / 2e-6
    assert layout.unpacked(layout.start)[1] == pytest.approx(np.linalg.slogdet(jacobian)[1])


@pytest.mark.parametrize("together", [False, True])
def test_a_dict_of_gradients_is_pulled_back(together, rng):
    """The model checks a given gradient against differences, and it must agree with the record's too."""
    slopes = {name: rng.normal(size=np.shape(value)) for name, value in EVERY_KIND.items()}

    def logp(p):
        return sum(np.sum(slopes[name] * np.sin(p[name])) for name in p)

    def grad(p):
        return {name: slopes[name] * np.cos(p[name]) for name in p}

    options = {"logp": lambda p: (logp(p), grad(p)), "grad": True} if together else {"logp": logp, "grad": grad}
    given, recorded = (fl.Custom(x0=EVERY_KIND, bounds=EVERY_BOUND, **one) for one in (options, {"logp": logp}))
    assert recorded.compiled
    assert given.compiled
    point = rng.normal(size=given.dim)
    assert_allclose(given.grad(point), recorded.grad(point), rtol=1e-9)


def test_a_function_that_cannot_be_recorded_runs_in_python_and_is_told_its_line():
    model = simplex(lambda p: dirichlet(p) + 0 * np.linalg.eigvals(np.diag(p["w"])).real.sum())
    assert not model.compiled
    assert "eigvals" in model.obstacle
    assert_allclose(fl.laplace(model).mode, fl.laplace(simplex()).mode, atol=1e-4)


def test_sample_starts_and_answers_on_the_users_scale():
    run = fl.sample(simplex(), init=[0.1, 0.2, 0.1, 0.6], method="rw", step_size=1e-9, warmup=0, draws=5, rng=0)
    assert run.names == ["w[0]", "w[1]", "w[2]", "w[3]"]
    assert_allclose(run.pooled, np.tile([0.1, 0.2, 0.1, 0.6], (20, 1)), atol=1e-6)


def test_a_hyper_comes_after_the_parameters():
    def logp(p, size):
        return special.gammaln(4 * size) - 4 * special.gammaln(size) + dirichlet(p, COUNTS + size)

    model = simplex(logp, args=(fl.Hyper(0.5, 5),))
    assert fl.fit(model, rng=0).names == model.names == ["w[0]", "w[1]", "w[2]", "w[3]", "args[0]"]
    held = fl.fit(model.at(2), rng=0)
    assert np.all(np.abs(held.mean - (COUNTS + 2) / (COUNTS + 2).sum()) < 0.1 * held.sd)


@pytest.mark.parametrize("method", ["auto", "mcmc", "laplace"])
def test_a_result_comes_back_whole(method, tmp_path):
    post = fl.fit(simplex(), method=method, rng=0)
    assert post.mode.sum() == pytest.approx(1)
    post.save(tmp_path / "post")
    for back in fl.load(tmp_path / "post"), pickle.loads(pickle.dumps(post)):
        assert (back.method, str(back), back.laplace.names) == (post.method, str(post), post.laplace.names)
        assert_array_equal(back.mode, post.mode)
        assert back.to_arviz().posterior["w"].shape[2:] == (4,)


@pytest.mark.parametrize(
    ("x0", "options", "message"),
    [
        ({"w": [0.5, 0.6]}, {"bounds": {"w": "simplex"}}, "'w' must be positive and sum to one"),
        ({"w": 1.0}, {"bounds": {"w": "simplex"}}, "vector of two entries or more"),
        ({"w": [1, 1]}, {"bounds": {"w": "ordered"}}, "must rise strictly"),
        ({"w": np.ones((2, 3))}, {"bounds": {"w": "covariance"}}, "square matrix"),
        ({"w": [[1, 2], [2, 1]]}, {"bounds": {"w": "covariance"}}, "'w'.*positive definite"),
        ({"w": 1.0}, {"bounds": {"w": "positive"}}, "simplex"),
        ({"w": 0.0}, {"bounds": {"w": (0, None)}}, "not strictly inside"),
        ({"w": [1, 2]}, {"bounds": {"w": ([0, 0, 0], None)}}, r"array of shape \(2,\)"),
        ({"w": 1.0}, {"bounds": {"W": (0, None)}}, "keys are among those of x0"),
        ({"w": 1.0}, {"bounds": [(0, None)]}, "must be a dict"),
        ([1.0], {"bounds": {"w": (0, None)}}, "needs named parameters"),
        ({"w": np.nan}, {}, "finite"),
        ({"w[0]": 1.0}, {}, "square brackets"),
        ({"w": 1.0}, {"names": ["w"]}, "leave names out"),
        ({"w": 1.0}, {"grad": lambda p: [0.0]}, "dict like x0"),
        ({"w": [0.5, 0.5]}, {"bounds": {"w": "simplex"}, "prior": fl.priors.Normal(1)}, "written in logp"),
    ],
)
def test_bad_input_names_its_cause(x0, options, message):
    with pytest.raises(ValueError, match=message):
        fl.Custom(lambda p: 0.0, x0, **options)


def test_copies_of_draws_are_owned_up_to():
    post = fl.fit(simplex(), rng=0)
    assert post.method == "importance"
    with pytest.warns(UserWarning, match="These 100000 draws are picked from") as caught:
        draws = post.sample(100_000, rng=0)
    assert f"from {len(np.unique(draws, axis=0))} distinct" in str(caught[0].message)
    assert caught[0].filename == __file__
