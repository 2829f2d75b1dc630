"""Real Stan programs, compiled by stanli, against closed forms."""

import pickle
from unittest import mock

import numpy as np
import pytest
import stanli
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from benchmarks.funnels import Hierarchy
from benchmarks.own_models import models, stan
from benchmarks.promise.exact import from_marginals
from support.promise import assert_errors_keep_promise, assert_promise

CONJUGATE = """
data { int k; vector[3] counts; }
parameters { real<lower=0> rate; simplex[3] w; matrix[2, 2] B; }
transformed parameters { real twice = 2 * rate; }
model {
  rate ~ gamma(2, 1); k ~ poisson(rate); w ~ dirichlet(counts);
  for (i in 1:2) for (j in 1:2) B[i, j] ~ normal(10 * i + j, 1);
}
"""


def program(code, **data):
    return stanli.bridgestan_model(stan_code=code, data=data)


def conjugate():
    return program(CONJUGATE, k=3, counts=[2.0, 5.0, 3.0])


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_the_declared_parameters_keep_the_promise(method):
    model = fl.from_stan(conjugate())
    assert model.names == ["rate", "w[1]", "w[2]", "w[3]", "B[1,1]", "B[2,1]", "B[1,2]", "B[2,2]"]
    laws = [stats.gamma(5, scale=0.5), *(stats.beta(a, 10 - a) for a in (2, 5, 3)), *map(stats.norm, [11, 21, 12, 22])]
    found = [fl.fit(model, method=method, rng=seed) for seed in range(4)]
    assert_errors_keep_promise([from_marginals(laws).error(fit) for fit in found])
    assert_allclose(found[0].named_draws(rng=0)["B"].mean(axis=0), [[11, 12], [21, 22]], atol=0.15)
    assert found[0].log_evidence is None


@pytest.mark.parametrize(
    ("declaration", "law", "is_plain"),
    [
        ("real<lower=1> x;", stats.truncnorm(1, np.inf), True),
        ("real<lower=-1, upper=2> x;", stats.truncnorm(-1, 2), True),
        ("real<upper=1> x;", stats.truncnorm(-np.inf, 1), False),
        ("real<offset=2, multiplier=3> x;", stats.norm(), False),
    ],
)
def test_plain_bounds_need_no_map_of_stans(declaration, law, is_plain):
    model = fl.from_stan(program(f"parameters {{ {declaration} }} model {{ x ~ std_normal(); }}"))
    assert (model.parameters is None) == is_plain
    assert_errors_keep_promise([from_marginals([law]).error(fl.fit(model, rng=seed)) for seed in range(4)])


def test_a_bound_that_is_another_parameter_is_not_plain():
    code = "parameters { real a; real<lower=a> b; } model { a ~ std_normal(); b ~ std_normal(); }"
    assert fl.fit(fl.from_stan(program(code)), rng=0).mean == pytest.approx([-(np.pi**-0.5), np.pi**-0.5], abs=0.083)


def test_centred_schools_keep_the_promise():
    source = stan.program("schools")
    model, schools = fl.from_stan(program(source["stan_code"], **source["data"])), models.load("schools")
    assert_promise(model, Hierarchy(schools.y, schools.errors).exact(), 4)


def test_a_rejection_is_a_density_of_zero():
    """It rejects Stan's usual start too."""
    model = fl.from_stan(program('parameters { real x; } model { if (x < 0.5) reject("low"); x ~ normal(0, 1); }'))
    exact = from_marginals([stats.truncnorm(0.5, np.inf)])
    assert_errors_keep_promise([exact.error(fl.fit(model, rng=seed)) for seed in range(4)])


def test_constant_entries_are_no_obstacle():
    post = fl.fit(fl.from_stan(program("parameters { corr_matrix[2] R; } model { R ~ lkj_corr(3); }")), rng=0)
    assert_allclose(post.mean[[0, 3]], 1)
    assert post.sd[1] == pytest.approx(7**-0.5, rel=0.1)


def test_laplace_is_on_stans_unconstrained_scale_and_sample_on_the_users():
    model = fl.from_stan(conjugate())
    assert np.exp(fl.laplace(model).mode[0]) == pytest.approx(2.5, rel=1e-4)
    init = [1, 0.2, 0.3, 0.5, 11, 21, 12, 22]
    run = fl.sample(model, init=init, method="rw", step_size=1e-9, warmup=0, draws=4, rng=0)
    assert_allclose(run.pooled, np.tile(init, (16, 1)), rtol=1e-6)


def test_a_model_that_is_not_thread_safe_runs_on_one_thread_to_the_same_bits():
    source = conjugate()
    with mock.patch.object(source, "model_info", return_value="STAN_THREADS=false"):
        serial = fl.from_stan(source)
    assert serial.traits.one_thread
    assert not fl.from_stan(source).traits.one_thread
    assert_array_equal(
        *(fl.sample(model, draws=200, rng=0, threads=2).values for model in (serial, fl.from_stan(source)))
    )


def test_a_result_is_saved_and_pickled_without_stan(tmp_path):
    post = fl.fit(fl.from_stan(conjugate()), rng=0)
    post.save(tmp_path / "post")
    assert str(fl.load(tmp_path / "post")) == str(pickle.loads(pickle.dumps(post))) == str(post)


def test_bad_input_names_its_cause():
    with pytest.raises(TypeError, match=r"stanli\.bridgestan_model"):
        fl.from_stan(CONJUGATE)
    with pytest.raises(ValueError, match=r"Stan says.*always"):
        fl.from_stan(program('parameters { real x; } model { x ~ normal(0, 1); if (x < 100) reject("always"); }'))
