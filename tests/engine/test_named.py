"""`to_frame` and `named_draws`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastlap as fl
from fastlap.engine.results.named import parameters

NAMES = ["L[1,0]", "mu", "L[0,0]", "theta[2]", "L[0,1]", "theta[1]", "L[1,1]"]
MEANS = 10.0 * np.arange(len(NAMES))
SDS = 1 + np.arange(len(NAMES)) / 10


@pytest.fixture(scope="module", params=["laplace", "auto", "mcmc", "Laplace", "Draws"])
def result(request):
    """Independent normals with these means and sds."""
    X = pd.DataFrame(np.diag(1 / SDS), columns=NAMES)
    model = fl.GLM(X, MEANS / SDS, family=fl.families.Gaussian(1), prior=fl.priors.Flat(), intercept=False)
    if request.param == "Laplace":
        return fl.laplace(model)
    if request.param == "Draws":
        return fl.sample(model, draws=2000, rng=0)
    return fl.fit(model, method=request.param, rng=0)


def test_the_frame_of_a_known_posterior(result):
    frame = result.to_frame(0.8)
    assert list(frame.index) == NAMES
    assert list(frame.columns) == ["mean", "sd", "low", "high"]
    exact = np.column_stack([MEANS, SDS, *stats.norm(MEANS, SDS).interval(0.8)])
    assert np.all(np.abs(frame.to_numpy() - exact) / SDS[:, None] < [0.1, 0.1, 0.2, 0.2])
    frame.iloc[:] = 0
    assert result.to_frame()["sd"].min() > 0


def test_each_draw_lands_in_its_own_entry(result):
    draws = result.named_draws(rng=0)
    assert {name: one.shape for name, one in draws.items()} == {"L": (4000, 2, 2), "mu": (4000,), "theta": (4000, 2)}
    assert_allclose(draws["L"].mean(axis=0), [[20, 40], [0, 60]], atol=0.2)
    assert_allclose(draws["theta"].mean(axis=0), [50, 30], atol=0.2)
    assert_allclose(draws["mu"].std(), SDS[1], rtol=0.1)
    assert_array_equal(result.named_draws(rng=0)["L"], draws["L"])
    assert result.named_draws(0)["L"].shape == (0, 2, 2)


def test_bad_input(result):
    with pytest.raises(ValueError, match="level must be between 0 and 1, not 95"):
        result.to_frame(95)
    with pytest.raises(ValueError, match="size must be a whole number"):
        result.named_draws(-1)
    with pytest.raises(ValueError, match="size=1000000000000 would give"):
        result.named_draws(10**12)


def test_named_draws_are_joint_draws_of_a_formulas_terms(rng):
    data = pd.DataFrame({"x": rng.normal(size=90), "g": list("abc") * 30, "y": rng.normal(size=90)})
    fit = fl.glm("y ~ g + bs(x, df=4)", data, family="gaussian", rng=0)
    draws = fit.named_draws(50, rng=1)
    assert list(draws) == ["Intercept", "g[T.b]", "g[T.c]", "bs(x, df=4)", "sigma"]
    assert_array_equal(np.column_stack(list(draws.values())), fit.sample(50, rng=1))


@pytest.mark.parametrize("x", [np.linspace(0, 1, 200) ** 2, np.arange(200) % 3, np.maximum(np.linspace(-1, 2, 200), 0)])
def test_every_kind_of_density_has_both(x):
    fit = fl.density(x, rng=0)
    assert_array_equal(fit.to_frame().to_numpy(), np.column_stack([fit.mean, fit.sd, fit.interval()]))
    assert_array_equal(np.column_stack(list(fit.named_draws(9, rng=1).values())), fit.sample(9, rng=1))


@pytest.mark.parametrize(
    "names",
    [
        ["t[0]", "t[2]"],
        ["t[2]", "t[3]"],
        ["t[0]", "t[0,1]"],
        ["t", "t[0]", "t[1]"],
        ["L[0,0]", "L[1,0]", "L[1,1]"],
        ["L[0,1]", "L[0,2]"],
        ["t[0,0]", "t[0, 0]"],
        ["t[00]", "t[01]"],
        ["t[-1]", "t[0]", "t[1]", "t[3]"],
        ["a[1]:b[1]", "a[1]:b[2]"],
        ["g[T.1]", "g[T.2]"],
        ["[0]", "[1]"],
        ["t[0]", "t[999999999]"],
    ],
    ids=str,
)
def test_names_that_fill_no_array_stay_as_they_are(names):
    found = parameters(names)
    assert {name: one.positions.tolist() for name, one in found.items()} == {name: i for i, name in enumerate(names)}


def test_a_repeated_name_is_not_lost():
    assert list(parameters(["sigma", "sigma", "sigma_"])) == ["sigma", "sigma__", "sigma_"]


POOL = [
    stem + index for stem, index in itertools.product(["a", "a_", "b"], ["", "[0]", "[1]", "[2]", "[0,0]", "[0,1]"])
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(POOL), min_size=1, max_size=8))
def test_every_coordinate_is_in_exactly_one_parameter(names):
    positions = np.concatenate([one.positions.ravel() for one in parameters(names).values()])
    assert sorted(positions) == list(range(len(names)))
