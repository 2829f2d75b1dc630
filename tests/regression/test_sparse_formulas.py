"""Formulas with factors of many levels, whose designs are sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlap as fl
from fastlap.regression.formula import FormulaPredictors, Frame, products


def sample(rows, levels):
    rng = np.random.default_rng(0)
    codes = rng.permutation(rows) % levels
    columns = {"x": rng.normal(size=rows), "k": codes, "g": [f"level {code}" for code in codes]}
    return pd.DataFrame(columns).assign(h=rng.choice(list("uvw"), rows), f=codes % 7 < 3, y=rng.poisson(9, rows))


FRAME = sample(1500, 70)


@pytest.mark.parametrize(
    "terms",
    [
        *["x + g", "0 + g", "g * x", "g * h", "h:g", "x:f:g", "g / bs(x, df=4)", "cr(x, df=3):h:g + poly(x, 2)"],
        *["C(k, Sum) * h", "x * C(k, Treatment(5))", "g + C(k * 0)"],
    ],
)
def test_a_sparse_design_has_the_columns_of_the_dense_one(terms, monkeypatch):
    predictors = FormulaPredictors(f"y ~ {terms}")
    matrix, new = predictors.learn_both(Frame(FRAME))[0], predictors.matrix(FRAME[:3])
    monkeypatch.setattr(products, "SPARSE_UP_TO_SHARE", 0)
    dense = FormulaPredictors(f"y ~ {terms}").learn_both(Frame(FRAME))[0]
    assert sparse.issparse(matrix)
    assert_array_equal(matrix.toarray(), dense)
    assert_allclose(new.toarray(), dense[:3], atol=1e-14)


def test_a_fit_finds_each_level_s_mean_and_predicts_once_loaded(tmp_path):
    frame = FRAME.assign(y=FRAME.y.mask(FRAME.index < 20), w=np.arange(1500) % 11 > 0)
    options = {"family": "poisson", "weights": "w", "missing": "drop", "prior": fl.priors.Flat(), "method": "laplace"}
    fit = fl.glm("y ~ 0 + g", frame, **options)
    means = frame[frame.w].groupby("g").y.mean()
    assert_allclose(np.exp(fit.mode), means, rtol=1e-6)
    fit.save(tmp_path / "fit")
    assert_allclose(fl.load(tmp_path / "fit").predict(FRAME), means[FRAME.g], rtol=0.01)  # exp(variance / 2) apart
    with pytest.raises(ValueError, match=r"'x' of X has 1 value .* inf at position 40"):
        fl.glm("y ~ x + g", frame.assign(x=frame.x.mask(frame.index == 40, np.inf)), **options)


def test_a_chosen_reference_takes_no_matrix_of_levels_by_levels():
    frame, predictors = sample(6000, 3000), FormulaPredictors("y ~ C(k, Treatment(5))")
    tracemalloc.start()
    matrix = predictors.learn_both(Frame(frame))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2
    assert_array_equal(matrix @ np.append(0, np.delete(np.arange(3000), 5)), frame.k.mask(frame.k == 5, 0))


def test_no_dense_design_is_ever_formed():
    frame = sample(100_000, 200)
    tracemalloc.start()
    fit = fl.glm("y ~ g * x", frame, family="poisson", method="laplace")
    fit.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(frame) * len(fit.names) * 8 / 4
