"""prior={name: prior}, judged against SciPy's densities and against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from fastlap.priors import Flat, Normal, StudentT

rng = np.random.default_rng(0)
N = 80
FRAME = pd.DataFrame({"x": rng.normal(3, 1, N), "z": rng.normal(size=N), "g": rng.choice(list("abc"), N)})
FRAME["y"] = FRAME.x / 2 + (FRAME.g == "b") + rng.normal(size=N)
FRAME["k"] = rng.poisson(np.exp(FRAME.x / 3))
FORMULA = "k ~ x + g + x:z + I(z^2)"  # Intercept, x, g[T.b], g[T.c], x:z, I(z ** 2)
PRECISION = np.array([[4.0, 1.0], [1.0, 2.0]])


def poisson(prior):
    return fl.GLM(FORMULA, FRAME, family="poisson", prior=prior)


def default_of(model):
    form = model.prior.form(model.names)
    return form.mean, np.linalg.inv(form.precision)


@pytest.mark.parametrize(
    ("priors", "positions", "log_density"),
    [
        ({"x": Normal(0.01, mean=2)}, [1], stats.norm(2, 0.01).logpdf),
        ({"x": Normal(1000)}, [1], stats.norm(0, 1000).logpdf),
        ({"Intercept": Flat()}, [0], lambda b: 0),
        ({"z:x": Normal(3), "I(z^2)": Normal(4)}, [4, 5], stats.norm(0, [3, 4]).logpdf),
        ({"g": Normal(precision=PRECISION)}, [2, 3], stats.multivariate_normal(cov=np.linalg.inv(PRECISION)).logpdf),
        ({"g": Normal(1), "g[T.b]": Normal(7)}, [2, 3], stats.norm(0, [7, 1]).logpdf),
        ({"g": StudentT(4, scatter=PRECISION)}, [2, 3], stats.multivariate_t(shape=PRECISION, df=4).logpdf),
        (
            {"g": StudentT(3, [1, 2]), "Intercept": StudentT(1, 5, mean=1), "x": Normal(2)},
            [2, 3, 0, 1],
            lambda b: stats.t([3, 3, 1, np.inf], [0, 0, 1, 0], [1, 2, 5, 2]).logpdf(b),
        ),
    ],
)
def test_the_prior_is_the_given_one_times_the_default_s_marginal(priors, positions, log_density):
    model, flat = pickle.loads(pickle.dumps(poisson(priors))), poisson(Flat())
    mean, cov = default_of(poisson(None))
    point = np.array([0.3, 0.2, -0.1, 0.4, 0.05, -0.02])

    # The intercept is taken at the named columns' means, weighted by the information at maximum likelihood.
    information = fl.laplace(flat).internal_hessian[0]
    rest = np.eye(6)
    rest[0, positions] = information[positions] / information[0]
    rest = np.delete(rest, positions, axis=0)
    marginal = stats.multivariate_normal(rest @ mean, rest @ cov @ rest.T)

    def expected(point):
        return np.sum(log_density(point[positions])) + marginal.logpdf(rest @ point)

    assert_allclose(model.logp(point) - flat.logp(point), expected(point), rtol=1e-7)
    steps = 1e-5 * np.eye(6)
    slopes = [(expected(point + step) - expected(point - step)) / 2e-5 for step in steps]
    assert_allclose(model.grad(point) - flat.grad(point), slopes, rtol=1e-5, atol=1e-5)
    curvatures = [(model.grad(point + step) - model.grad(point - step)) / 2e-5 for step in steps]
    assert_allclose(model.hessian(point), curvatures, rtol=1e-5, atol=1e-4)
    assert model.traits.log_concave == (not any(isinstance(prior, StudentT) for prior in priors.values()))
    assert model.traits.proper == (not any(isinstance(prior, Flat) for prior in priors.values()))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_wide_prior_is_not_held_back_by_the_default(sign):
    """A group without events leaves half of the prior, in whichever way it is coded."""
    frame = FRAME.assign(k=FRAME.k * (FRAME.g != "b"), empty=1.0 * ((FRAME.g == "b") == (sign == 1)))
    fit = fl.glm("k ~ x + empty", frame, family="poisson", prior={"empty": Normal(300)}, rng=0)
    half = stats.halfnorm(scale=300)
    assert abs(-sign * fit.mean[2] - half.mean()) < 0.1 * half.std() + 5  # the likelihood cuts it off near 5, not 0
    assert abs(fit.sd[2] / half.std() - 1) < 0.1
    with pytest.raises(fl.InferenceError, match="empty"):
        fl.glm("k ~ x + empty", frame, family="poisson", prior={"empty": Flat()}, rng=0)


def test_naming_every_coefficient_or_none_gives_the_plain_priors():
    point = np.full(6, 0.1)
    assert poisson({}).logp(point) == poisson(None).logp(point)
    everything = poisson(dict.fromkeys(poisson(None).names, StudentT(3, 2)))
    assert_allclose(everything.logp(point), poisson(StudentT(3, 2)).logp(point))


@pytest.mark.parametrize("prior", [Normal(0.02, mean=0.3), StudentT(3, 0.02, mean=0.3)])
@pytest.mark.parametrize("origin", [2000, 1e5])
def test_the_origin_of_a_named_column_does_not_matter(prior, origin):
    options = {"family": "poisson", "prior": {"x": prior}, "method": "laplace"}
    near, far = (fl.glm("k ~ x + g", frame, **options) for frame in (FRAME, FRAME.assign(x=FRAME.x + origin)))
    assert_allclose(far.mode[1:], near.mode[1:], rtol=1e-5)
    assert_allclose(far.sd[1:], near.sd[1:], rtol=1e-4)


@pytest.mark.parametrize("others", [{}, {"z": StudentT(1e6, 1)}])
def test_a_hyper_has_its_posterior_by_quadrature(others):
    family, scales = fl.families.Gaussian(1), np.geomspace(0.05, 5, 60)
    X = np.column_stack([np.ones(N), FRAME.x, FRAME.g == "b", FRAME.g == "c", FRAME.z])
    log_evidence = []
    for scale in scales:
        priors = {"g": Normal(scale)} | dict.fromkeys(others, Normal(1))
        mean, cov = default_of(fl.GLM("y ~ x + g + z", FRAME, family=family, prior=priors))
        log_evidence.append(stats.multivariate_normal(X @ mean, X @ cov @ X.T + np.eye(N)).logpdf(FRAME.y))
    weights = np.exp(log_evidence - np.max(log_evidence))
    weights[[0, -1]] /= 2
    expected = np.average(scales, weights=weights)
    sd = np.average((scales - expected) ** 2, weights=weights) ** 0.5
    fit = fl.glm("y ~ x + g + z", FRAME, family=family, prior={"g": Normal(fl.Hyper(0.05, 5))} | others, rng=0)
    assert fit.names[-1] == "prior_scale(g)"
    assert abs(fit.mean[-1] - expected) < 0.1 * sd


def test_arrays_and_frames_have_names_too_and_the_printout_gives_them(tmp_path):
    for X, name in [(FRAME[["x", "z"]], "z"), (FRAME[["x", "z"]].to_numpy(), "x[1]")]:
        fit = fl.glm(X, FRAME.k, family="poisson", prior={name: Normal(1e-6, mean=0.02)}, rng=0)
        assert_allclose([fit.mean[2], fit.sd[2]], [0.02, 1e-6], rtol=0.1)
        fit.save(tmp_path / "fit")
        assert f"Prior: for {name}, normal with mean 0.02 and sd 1e-06. The rest: the default" in str(
            fl.load(tmp_path / "fit")
        )


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"intercept": Flat()}, "'intercept', which is no coefficient or term of the model. Did you mean 'Intercept'"),
        ({"g[b]": Flat()}, r"Did you mean 'g\[T.b\]'"),
        ({"z": Flat()}, r"Did you mean 'x:z' or 'I\(z \*\* 2\)'"),
        ({"sigma": Flat()}, "Those are .*'Intercept'.* set in the family"),
        ({"x:z": Flat(), "z:x": Flat()}, "two entries for 'x:z'"),
        ({"g": Normal([1, 2, 3])}, r"2 coefficients: \['g\[T.b\]', 'g\[T.c\]'\]"),
        ({"g": Flat(), "g[T.b]": Flat(), "g[T.c]": Flat()}, "no coefficient left"),
        ({"x": 2.5}, r"prior\['x'\] must be a prior"),
    ],
)
def test_a_bad_entry_is_refused(priors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        poisson(priors)
