"""What the terms of a mixed formula mean, and the errors that bad ones get."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from support.mixed import errors, glm, grouped

DATA = grouped()


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(1 | g)", ["sd(1|g)"]),
        ("(x | g)", ["sd(1|g)", "sd(x|g)", "cor(1,x|g)"]),
        ("(1 + x | g)", ["sd(1|g)", "sd(x|g)", "cor(1,x|g)"]),
        ("(0 + x | g)", ["sd(x|g)"]),
        ("(x - 1 | g)", ["sd(x|g)"]),
        ("(x || g)", ["sd(1|g)", "sd(x|g)"]),
        ("(1 | g) + (0 + x | g)", ["sd(1|g)", "sd(x|g)"]),
        ("(1 | school/g)", ["sd(1|school)", "sd(1|school:g)"]),
        ("(1 | g:h)", ["sd(1|g:h)"]),
        ("(1 | g) + (1 | h)", ["sd(1|g)", "sd(1|h)"]),
        ("s(x)", ["sd(s(x))"]),
        ("s(t, period=1) + (1 | C(g))", ["sd(1|C(g))", "sd(s(t))"]),
    ],
)
def test_names(terms, names):
    assert fl.GLM(f"y ~ x + {terms}", DATA).names == ["Intercept", "x", *names, "sigma"]


def test_thirty_scales_are_fitted():
    rng, frame = np.random.default_rng(0), grouped(4000, 100)
    frame = frame.assign(u=rng.normal(size=4000), h=rng.integers(60, size=4000))
    for grouping in "gh":
        frame["y"] += np.sum(
            rng.normal(0, 0.5, (100, 5))[frame[grouping]] * frame.assign(one=1)[["one", *"xztu"]], axis=1
        )
    fit = glm("y ~ x + (x + z + t + u | g) + (x + z + t + u | h)", frame, method="laplace")
    assert len(fit.names) == 33
    slopes = fit.to_frame().loc[[f"sd({slope}|{grouping})" for slope in "xzu" for grouping in "gh"]]
    assert np.all(np.abs(slopes["mean"] - 0.5) < 4 * slopes.sd)


@pytest.mark.parametrize(
    "labels",
    [
        lambda g: "p" + g.astype(str).str.zfill(2),
        lambda g: g.astype("category"),
        lambda g: pd.Categorical(g, categories=range(-3, 20)),
        lambda g: g + 0.5,
        lambda g: g.astype("Int8"),
        lambda g: pd.Timestamp("2020-01-01") + pd.to_timedelta(g, "D"),
    ],
)
def test_labels_of_any_type_give_the_same_fit(labels):
    assert_array_equal(glm("y ~ (1 | g)", DATA.assign(g=labels(DATA.g))).mean, glm("y ~ (1 | g)", DATA).mean)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_units_and_origins_change_nothing(family):
    formula, factor = "count ~ x + (x | g) + s(t)", 1000 if family == "gaussian" else 1
    moved = DATA.assign(x=2000 + DATA.x / 50, t=1.7e9 + 86400 * DATA.t, count=factor * DATA["count"] + 5 * (factor - 1))
    plain, other = (glm(formula, frame, family=family, method="laplace") for frame in (DATA, moved))
    assert_allclose(other.to_frame().loc["sd(x|g)"], 50 * factor * plain.to_frame().loc["sd(x|g)"], rtol=1e-3)
    assert_allclose((other.predict() - 5 * (factor - 1)) / factor, plain.predict(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_count_weight_is_so_many_copies(family):
    counts, formula = np.arange(len(DATA)) % 5 % 3, "count ~ x + (x | g) + s(t)"
    weighted = glm(formula, DATA, family=family, weights=counts, method="laplace")
    copied = glm(formula, DATA.loc[DATA.index.repeat(counts)], family=family, method="laplace")
    assert errors(weighted.to_frame(), copied.to_frame()).max() < 0.2  # the modes are found to a hundredth of an sd


def test_the_order_of_the_rows_changes_nothing():
    fits = [glm("y ~ x + (1 | g) + (1 | h)", frame, method="laplace") for frame in (DATA, DATA[::-1])]
    assert_allclose(fits[0].mean, fits[1].mean, rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_threads_change_no_bit(method):
    frame = grouped(6000 if method == "auto" else 300, 30)
    one, two = (glm("event ~ s(t) + (1 | g)", frame, family="binomial", method=method, threads=k) for k in (1, 2))
    assert_array_equal(one.mean, two.mean)
    assert_array_equal(one.random_effects(), two.random_effects())


def test_missing_labels_are_dropped_on_request():
    holed = DATA.assign(g=DATA.g.where(DATA.index > 2))
    fit = glm("y ~ x + (1 | g)", holed, missing="drop")
    assert_array_equal(fit.mean, glm("y ~ x + (1 | g)", DATA[3:]).mean)


def test_a_scale_prior_by_name_leaves_the_others():
    fit = glm("y ~ (1 | g) + (1 | h)", DATA, scale_prior={"sd(1|h)": fl.priors.Gamma(10_000, 1000)}).to_frame()
    assert fit["mean"]["sd(1|h)"] == pytest.approx(10, abs=0.02)
    assert fit["high"]["sd(1|g)"] < 2


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | same)", {}, "same has only one level"),
        ("y ~ (1 | holed)", {}, "holed.*missing"),
        ("y ~ (1 | row)", {}, "Each level of row has one row"),
        ("y ~ (same | g)", {}, "same is the same in every row"),
        ("y ~ (1 | nowhere)", {}, "nowhere"),
        ("y ~ (1 | g) + (x | g)", {}, "twice"),
        ("y ~ x:(1 | g)", {}, "term of its own"),
        ("y ~ x | g", {}, r"brackets, as in y ~ x \+ \(1 \| g\)"),
        ("y ~ (0 | g)", {}, "has no effect"),
        ("y ~ (1 | log(x))", {}, "must be a column"),
        ("y ~ s(event)", {}, "needs 4 distinct values of event, which has 2"),
        ("y ~ s(g, k=20)", {}, "needs 20 distinct values of g, which has 12. Lower k"),
        ("y ~ s(h)", {}, r"For a factor g, write s\(x, by=g\)"),
        ("y ~ s(g, bs='cc')", {}, "period=12"),
        ("y ~ s(g, bs='re')", {}, r"write \(1 \| g\)"),
        ("y ~ s(x, g, bs='fs')", {}, r"write s\(x, by=factor\(g\)\)"),
        ("y ~ s(x, z, t)", {}, "one variable, or two"),
        ("y ~ s(x, sp=1)", {}, "unknown option sp"),
        ("y ~ x", {"scale_prior": fl.priors.Gamma(1, 1)}, "this model has none"),
        ("y ~ (1 | g)", {"scale_prior": {"sd(1|G)": fl.priors.Gamma(1, 1)}}, r"sd\(1\|g\)"),
        ("y ~ (1 | g)", {"weights": "t", "weight_kind": "sampling"}, "not available with random effects"),
        ("count ~ (1 | g)", {"family": "poisson", "link": "identity"}, "usual link"),
        ("y ~ x + (1 | g)", {"prior": fl.priors.Normal(fl.Hyper(0.1, 10))}, "Give a number"),
    ],
)
def test_bad_input_names_its_cause(formula, options, message):
    frame = DATA.assign(same=1, holed=DATA.h.where(DATA.index > 0), row=DATA.index)
    with pytest.raises(ValueError, match=message):
        glm(formula, frame, **options)


def test_two_large_crossed_factors_are_refused_at_once(rng):
    frame = pd.DataFrame({"y": rng.normal(size=100_000), "a": np.arange(100_000) % 20_000})
    with pytest.raises(ValueError, match=r"past the limit of 6000. Most are those of b \(20000 levels\)"):
        glm("y ~ (1 | a) + (1 | b)", frame.assign(b=rng.permutation(frame.a)))


def test_a_dask_frame_is_refused():
    with pytest.raises(ValueError, match="compute"):
        glm("y ~ x + (1 | g)", dd.from_pandas(DATA, 2))


def test_a_scale_prior_of_the_wrong_type_is_named():
    for given, shown in (2.0, "2.0"), (DATA, "a DataFrame"):
        with pytest.raises(TypeError, match=f"scale_prior must be a prior such as .*, not {shown}"):
            glm("y ~ (1 | g)", DATA, scale_prior=given)
