"""The transforms of formulas, against formulaic's own design matrices and against their definitions."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlap.regression.formula import FormulaPredictors, Frame
from support.regressions import frame

FITTED = frame(150)[["x", "z", "k", "g", "y"]]
WIDER = pd.DataFrame({"x": np.linspace(-7, 13, 41)})


def design(term, data=FITTED):
    predictors = FormulaPredictors(f"y ~ 0 + {term}")
    return predictors, predictors.learn_both(Frame(data))[0]


SPLINES = [
    *["bs(x", "bs(x, df=6", "bs(x, df=4, degree=0", "bs(x, degree=1, knots=[2.5, 3, 3], include_intercept=True"],
    *["cr(x, df=5", "cr(x, knots=[3]", "cr(x, df=3, constraints='center'", "cr(x, df=3, constraints=[1, 2, 0, 1]"],
    *["cc(x, df=5", "cc(x, df=3, constraints='center'"],
]


@pytest.mark.parametrize(
    "term",
    [
        *["poly(x, 4)", "poly(x, 3, raw=True)", "center(x)", "scale(x)", "standardize(x)", "scale(x, False)"],
        *["scale(x, 2, 3)", "scale(x, ddof=5)"],
        *[
            f"{spline}{bounds}, extrapolation='{extrapolation}')"
            for spline in SPLINES
            for bounds in ("", ", lower_bound=1.5, upper_bound=4.5")
            for extrapolation in ("extend", "clip", "zero")
        ],
    ],
)
def test_a_transform_agrees_with_formulaic_at_the_fit_and_beyond_its_range(term):
    predictors, matrix = design(term)
    expected = formulaic.model_matrix(f"0 + {term}", FITTED)
    assert_allclose(matrix, expected, rtol=1e-10, atol=1e-12)
    assert_allclose(predictors.matrix(WIDER), expected.model_spec.get_model_matrix(WIDER), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("column", ["g", "k", "x"])
def test_a_hash_agrees_with_formulaic(column):
    expected = formulaic.model_matrix(f"0 + hashed({column}, levels=5)", FITTED).to_numpy()
    assert_array_equal(design(f"hashed({column}, levels=5)")[1], expected[:, expected.any(axis=0)])


@pytest.mark.parametrize("df", [1, 2, 3])
def test_a_cyclic_spline_of_few_knots_sums_to_one_and_is_smooth_across_its_ends(df):
    predictors, matrix = design(f"cc(x, df={df}, lower_bound=0, upper_bound=7)")
    assert_allclose(matrix.sum(axis=1), 1)
    step = 1e-5
    before, at, after = predictors.matrix({"x": [7 - step, 0, step]})
    assert_allclose((after - at) / step, (at - before) / step, atol=1e-4)


@pytest.mark.parametrize("spline", ["bs(x, df=3, degree=0", "bs(x, df=4", "cr(x, df=3", "cc(x, df=3"])
@pytest.mark.parametrize(("extrapolation", "message"), [("raise", "9 lies outside"), ("na", "is undefined")])
def test_a_spline_can_refuse_values_beyond_its_range(spline, extrapolation, message):
    predictors, _ = design(f"{spline}, extrapolation='{extrapolation}')")
    with pytest.raises(ValueError, match=message):
        predictors.matrix({"x": [2, 9]})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, df=2)", "df must be a whole number from 3"),
        ("bs(x, df=4, knots=[2])", "but not both"),
        ("bs(x, degree=0)", "it is a constant"),
        ("bs(x, degree=1.5)", "degree must be a whole number"),
        ("bs(x, extrapolation='linear')", "extrapolation must be one of"),
        ("bs(0 * x)", "range, 0 to 0, must be finite and wider"),
        ("bs(x / 0)", "infinite values"),
        ("cr(x)", "it needs df= or knots="),
        ("cr(x, knots=[9])", "lie strictly between"),
        ("cr(x, df=4, lower_bound=8, upper_bound=9)", "no value lies between"),
        ("cr(x, df=4, constraints='centre')", "must be 'center' or a matrix"),
        ("cr(x, df=4, constraints=[1, 2])", "must have 5 columns"),
        ("scale(x, center=z)", "must each be one number"),
        ("scale(0 * x)", "is constant"),
        ("poly(g, 2)", "needs one column of numbers"),
        ("I(poly(x, 1) + scale(z))", "combines a matrix with one column"),
        pytest.param("I({})".format(" + ".join(["x"] * 900)), "too long to parse", id="long"),
    ],
)
def test_bad_options_are_refused_with_the_term(term, message):
    with pytest.raises(ValueError, match=f"^The term .*{message}"):
        design(term)
