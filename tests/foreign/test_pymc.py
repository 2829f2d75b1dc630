"""Real PyMC models against closed forms. `make test-pymc` runs these, as PyMC holds back the version of Numba."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from benchmarks.funnels import Hierarchy
from benchmarks.own_models import models
from benchmarks.promise.exact import from_marginals
from docs import pages
from docs.comparison import differences
from support.promise import assert_errors_keep_promise

pytestmark = pytest.mark.filterwarnings("ignore:::pytensor", "ignore:::pymc", "ignore:::numba")
pm = pytest.importorskip("pymc")

PARTIES = ["red", "green", "blue"]


@functools.cache
def conjugate():
    with pm.Model(coords={"party": PARTIES}) as source:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("events", rate, observed=pm.Data("count", 3))
        pm.Multinomial("votes", 7, pm.Dirichlet("w", np.ones(3), dims="party"), observed=[1, 4, 2])
        pm.Normal("B", [[11, 12], [21, 22]])
        pm.Uniform("below", 0, rate)  # whose bound moves with another parameter
        pm.Deterministic("twice", 2 * rate)
    model = fl.from_pymc(source)
    pm.set_data({"count": 50}, source)
    return model


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_the_free_variables_keep_the_promise(method):
    model = conjugate()
    assert model.names == ["rate", "w[0]", "w[1]", "w[2]", "B[0,0]", "B[0,1]", "B[1,0]", "B[1,1]", "below"]
    laws = [stats.gamma(5, scale=0.5), *(stats.beta(a, 10 - a) for a in (2, 5, 3)), *map(stats.norm, [11, 12, 21, 22])]
    exact, rng = from_marginals([*laws, laws[0]]), np.random.default_rng(0)
    below = laws[0].rvs(10**6, rng) * rng.random(10**6)
    exact.mean[-1], exact.sd[-1], exact.ends[-1] = below.mean(), below.std(), np.quantile(below, [0.025, 0.975])
    assert_errors_keep_promise([exact.error(fl.fit(model, method=method, rng=seed)) for seed in range(4)])


def test_arviz_has_the_dims_and_coords_even_after_saving(tmp_path):
    post = fl.fit(conjugate(), rng=0)
    post.save(tmp_path / "post")
    for result in post, fl.load(tmp_path / "post"), pickle.loads(pickle.dumps(post)), fl.sample(conjugate(), rng=0):
        posterior = result.to_arviz().posterior
        assert posterior["w"].dims == ("chain", "draw", "party")
        assert posterior["party"].values.tolist() == PARTIES
        assert posterior["B"].shape[2:] == (2, 2)


def test_sample_starts_on_the_users_scale():
    init = [2, 0.2, 0.3, 0.5, 11, 12, 21, 22, 1.5]
    run = fl.sample(conjugate(), init=init, method="rw", step_size=1e-9, warmup=0, draws=4, rng=0)
    assert_allclose(run.pooled, np.tile(init, (16, 1)), rtol=1e-6)


def test_the_evidence_of_a_normal_with_a_covariance():
    y, cov = np.array([1.0, 3.0]), np.array([[2.0, 0.5], [0.5, 1.0]])
    with pm.Model() as source:
        pm.MvNormal("y", pm.Normal("mean", shape=2), cov, observed=y)
    expected = stats.multivariate_normal.logpdf(y, cov=cov + np.eye(2))
    assert fl.fit(fl.from_pymc(source), rng=0).log_evidence == pytest.approx(expected, abs=1e-3)


def test_bad_input_names_its_cause():
    with pm.Model() as source:
        pm.Normal("x", pm.Poisson("switch", 3))
    with pytest.raises(ValueError, match="discrete parameter switch"):
        fl.from_pymc(source)
    with pytest.raises(ValueError, match="no free variable"):
        fl.from_pymc(pm.Model())
    with pytest.raises(TypeError, match=r"pymc\.Model"):
        fl.from_pymc(pm)


GUIDE = pages.ROOT / "docs" / "guides" / "pymc_and_stan.md"


@pytest.fixture(scope="module")
def guide():
    namespace = {}
    return namespace, list(pages.run(GUIDE, namespace, pymc=True))


def test_the_guides_examples_print_what_it_shows(guide):
    assert [differences(example["shown"], printed) for example, printed, _ in guide[1]] == [[], []]


def test_the_guides_model_gives_the_posterior_that_it_prints_for_stan(guide):
    post = guide[0]["post"]
    printed = pages.examples(GUIDE)[0]["shown"].splitlines()[1 : 1 + len(post.names)]
    means, sds = np.loadtxt(printed, usecols=(1, 2)).T
    assert np.all(np.abs(post.mean - means) < 0.2 * sds)


def test_the_guides_centred_schools_keep_the_promise_and_their_labels(guide):
    post, schools = guide[0]["schools"], models.load("schools")
    assert_errors_keep_promise([Hierarchy(schools.y, schools.errors).exact().error(post)])
    for result in (post, fl.sample(post.model, draws=50, rng=0), fl.fit(post.model, method="mcmc", rng=0).draws):
        assert result.to_arviz().posterior["school"].values.tolist() == list("ABCDEFGH")
