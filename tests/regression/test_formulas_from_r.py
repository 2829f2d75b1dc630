"""The functions and operators of R's formulas, against R's own numbers or the same model written another way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap.regression.formula import FormulaPredictors, Frame
from support.regressions import frame

FRAME = frame(300).assign(gap=lambda table: table.g.where(table.z < 1), whole=lambda table: table.k * 1.0)
QUICK = {"method": "laplace", "rng": 0}


def design(terms, data=FRAME):
    predictors = FormulaPredictors(f"y ~ {terms}")
    return predictors, predictors.learn_both(Frame(data))[0]


@pytest.mark.parametrize(
    ("in_r", "in_python"),
    [
        ("factor(k) * as.factor(g)", "C(k) * C(g)"),
        ("factor(k, c(4, 3, 2, 1))", "C(k, levels=[4, 3, 2, 1])"),
        ("C(factor(k, levels=c(4, 3, 2, 1)), contr.helmert)", "C(k, Helmert, [4, 3, 2, 1])"),
        ("relevel(g, ref='b')", "C(g, Treatment('b'))"),
        ("relevel(factor(whole, c(4, 3, 2, 1)), '2')", "C(k, levels=[2, 4, 3, 1])"),
        ("ifelse(z > 0, pmax(x, 2), pmin(z, -1))", "np.where(z > 0, x.clip(2), z.clip(None, -1))"),
        ("ceiling(x)", "I(-(-x // 1))"),
        ("(x + z > 2) * (g == 'a') + poly(x, 2L)", "I(x + z > 2) * I(g == 'a') + poly(x, 2)"),
        ("is.na(gap) + I(!is.na(gap) & z > 0)", "I(z >= 1) + I(0 < z < 1)"),
        ("stats::poly(x, 2, raw=T) + sin(2 * pi * z)", "x + I(x**2) + np.sin(2 * np.pi * z)"),
        ("splines::bs(x, df=5, intercept=TRUE, Boundary.knots=c(0, 9))", "bs(x, 5, None, 3, True, 0, 9)"),
        ("I(3 * k %% 2) + I(10 - k %/% 2 %% 2) + I((k^2) %% 3)", "I(3 * (k % 2)) + I(10 - k // 2 % 2) + I(k**2 % 3)"),
        ("I(!g %in% c('a', 'c') & abs(k) %in% c(1, 2))", "I((g == 'b') & (k < 3))"),
    ],
)  # fmt: skip
def test_r_s_spelling_gives_the_same_columns_and_can_be_saved(in_r, in_python, tmp_path):
    assert_allclose(design(in_r)[1], design(in_python)[1], atol=1e-14)
    fit = fl.glm(f"y ~ {in_r}", FRAME, family="poisson", **QUICK)
    fit.save(tmp_path / "fit")
    assert_allclose(fl.load(tmp_path / "fit").predict(FRAME[:5]), fit.predict(FRAME)[:5])


# predict(ns(...), c(-1, 3, 14)) in R 4.2.2.
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("ns(x, df=1)", [[-0.14577886], [0.14577886], [0.94756258]]),
        ("ns(x, 3)", [[0.2278865, -0.58007474, 0.35218823], [-0.14218466, 0.49656019, -0.30148297],
                      [-0.60887772, 0.45896147, 1.14991625]]),
        ("ns(x, df=2, Boundary.knots=c(2, 10))", [[-0.6789597, 0.40234649], [0.22071428, -0.12708995],
                                                  [-0.14302593, 1.973645]]),
        ("ns(x, knots=c(3, 5), intercept=TRUE, Boundary.knots=c(2, 10))",
         [[-2.83289414, -0.78957145, 1.89497149, -1.10540003], [0.54449371, -0.07216311, 0.27319146, -0.15936168],
          [0, -1.20642202, 0.49541284, 1.71100917]]),
    ],
)  # fmt: skip
def test_ns_has_the_columns_of_r_s(term, expected):
    predictors, _ = design(f"0 + {term}", {"x": [1, 2, 2.5, 4, 4.5, 6, 7.5, 9, 12], "y": 0})
    assert_allclose(predictors.matrix({"x": [-1, 3, 14]}), expected, atol=1e-8)


def test_offsets_add_up_at_the_fit_and_in_new_rows(tmp_path):
    data = FRAME.assign(x=FRAME.x.mask(FRAME.z > 1))
    options = {"family": "poisson", "missing": "drop", **QUICK}
    fit = fl.glm("y ~ offset(log(x)) + g + offset(z / 9)", data, **options)
    same = fl.glm("y ~ g", data, offset=np.log(data.x) + data.z / 9, **options)
    assert fit.names == same.names
    assert_array_equal(fit.mean, same.mean)
    fit.save(tmp_path / "fit")
    new = frame(20)
    for one in (fit, fl.load(tmp_path / "fit")):
        assert_allclose(one.predict(new), same.predict(new, offset=np.log(new.x) + new.z / 9))
        assert_allclose(one.predict(new[["g"]], offset=0), same.predict(new, offset=0))
        with pytest.raises(ValueError, match="lack the column `x`"):
            one.predict(new[["g", "z"]])
    with pytest.raises(ValueError, match="offset= is given too"):
        fl.glm("y ~ offset(z)", data, offset="k", **options)
    with pytest.raises(ValueError, match="may depend on other rows"):
        fl.glm("y ~ offset(z - z.mean())", data, **options).predict(new)


@pytest.mark.parametrize(
    ("left", "side"),
    [
        *[("Surv(x, seen)", 1), ("survival::Surv(x, k > 1)", 1), ("Surv(event=seen + 1, time=x)", 1)],
        *[("Surv(x, seen, type='left')", -1), ("Surv(x)", 0)],
    ],
)
@pytest.mark.parametrize("family", ["weibull", "lognormal", "gaussian"])
def test_surv_takes_an_event_indicator(left, side, family):
    data = FRAME.assign(seen=1 * (FRAME.k > 1), z=FRAME.z.mask(FRAME.z > 1))
    options = {"family": family, "missing": "drop", **QUICK}
    same = fl.glm("x ~ z", data, censored=side * (1 - data.seen) if side else None, **options)
    assert_array_equal(fl.glm(f"{left} ~ z", data, **options).mean, same.mean)


@pytest.mark.parametrize("options", [{"family": "poisson"}, {"family": "weibull", "censored": 0}])
def test_surv_needs_a_family_of_times_and_no_other_censoring(options):
    with pytest.raises(ValueError, match=r"^Surv\(x, k > 1\) gives censored times"):
        fl.glm("Surv(x, k > 1) ~ z", FRAME, **options)


@pytest.mark.parametrize("term", ["relevel(factor(k), '3')", "C(k, Treatment(3))"])
def test_effects_are_against_the_chosen_reference_and_keep_the_offset(term):
    fit = fl.glm(f"y ~ {term} + offset(log(x))", FRAME, family="poisson", **QUICK)
    effect = fit.effect("k")
    assert effect.index.tolist() == ["k[1 - 3]", "k[2 - 3]", "k[4 - 3]"]
    means = {k: fit.predict(FRAME.assign(k=k)).mean() for k in (1, 2, 3, 4)}
    for table in (effect, fit.effect("k", X=FRAME)):
        assert np.all(np.abs(table["mean"] - [means[k] - means[3] for k in (1, 2, 4)]) < 0.1 * table["sd"])
