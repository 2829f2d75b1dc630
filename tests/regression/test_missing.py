"""missing="drop", judged against fits to the rows that are complete."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlap as fl

N = 90
rng = np.random.default_rng(0)
WHOLE = pd.DataFrame(
    {
        "y": rng.integers(0, 4, N),
        "x": rng.uniform(1, 5, N),
        "k": rng.integers(1, 4, N),
        "g": ["rare", *rng.choice(list("abc"), N - 1)],
        "f": rng.random(N) < 0.5,
        "d": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, N), "D"),
        "w": rng.integers(1, 4, N),
        "o": rng.normal(size=N) / 5,
        "n": rng.integers(4, 9, N),
    },
    index=[f"row {i}" for i in range(N)],
)
# Column j is missing in row 3 j, so the only row of the level "rare" has no response.
GAPPED = WHOLE.mask(np.arange(N)[:, None] == 3 * np.arange(WHOLE.shape[1])).assign(unused=np.nan)
COMPLETE = WHOLE.drop(WHOLE.index[:27:3])
BY_ROW = {"family": "binomial", "weights": "w", "offset": "o", "trials": "n", "method": "laplace"}
FORMULA = "y ~ bs(x, df=4) + scale(x):f + k + g + center(d.dt.month)"


def masked(frame):
    return {name: np.ma.masked_array(np.asarray(WHOLE[name].to_numpy()), frame[name].isna()) for name in WHOLE}


def with_none(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"g": "category"}),
        lambda frame: pl.DataFrame(with_none(frame)),
        lambda frame: pa.table(with_none(frame)),
        with_none,
        masked,
    ],
)
def test_a_formula_fits_as_if_the_incomplete_rows_were_never_given(convert):
    fit = fl.glm(FORMULA, data=convert(GAPPED), missing="drop", **BY_ROW)
    expected = fl.glm(FORMULA, data=COMPLETE, **BY_ROW)
    assert fit.names == expected.names
    assert_array_equal(fit.mean, expected.mean)
    assert_allclose(fit.log_likelihood(fit.mean), expected.log_likelihood(fit.mean))
    assert_allclose(fit.predict(COMPLETE), expected.predict(COMPLETE))
    assert "Dropped 9 rows with missing values, of 90" in str(fit)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda X: X.convert_dtypes(),
        lambda X: np.ma.masked_array(X.fillna(-999).to_numpy(), X.isna()),
        lambda X: sparse.csr_array(X.to_numpy()),
        lambda X: da.from_array(X.to_numpy(), chunks=(4, 2)),
    ],
)
def test_a_matrix_fits_as_if_the_incomplete_rows_were_never_given(convert):
    def fit_to(frame, X, **options):
        columns = {"y": frame.y, "weights": frame.w, "offset": frame.o, "trials": frame.n}
        columns = {name: values.to_numpy() for name, values in columns.items()}
        if isinstance(X, da.Array):
            columns = {name: da.from_array(values, 4) for name, values in columns.items()}
        return fl.glm(X, family="binomial", prior=fl.priors.Flat(), method="laplace", **columns, **options)

    fit = fit_to(GAPPED, convert(GAPPED[["x", "k"]]), missing="drop")
    complete = GAPPED.dropna(subset=list("yxkwon"))
    assert_allclose(fit.mean, fit_to(complete, complete[["x", "k"]]).mean, rtol=1e-7)
    assert "Dropped 6 rows with missing values, of 90" in str(fit)


def test_the_count_is_saved_and_the_rows_keep_their_labels(tmp_path):
    fit = fl.glm("y ~ x", data=GAPPED, missing="drop", rng=0)
    fit.save(tmp_path / "fit")
    assert "Dropped 2 rows with missing values, of 90" in str(fl.load(tmp_path / "fit"))
    assert fit.model.parts.data.index.equals(GAPPED.dropna(subset=["y", "x"]).index)


def test_rows_of_weight_zero_stay_apart_from_those_that_are_dropped():
    weights = 1.0 * (np.arange(N) % 3 != 0)  # zero wherever a value is missing
    weights[3] = 1  # but for x
    for X, y in [("y ~ x", GAPPED), (GAPPED.x, GAPPED.y)]:
        fit = fl.glm(X, y, weights=weights, missing="drop", method="laplace")
        assert "Dropped 1 row with" in str(fit)
        assert_array_equal(fit.log_likelihood(fit.mean)[0] != 0, np.delete(weights, 3) > 0)


@pytest.mark.parametrize(
    ("terms", "lost"),
    [
        ("x.fillna(0) + x.isna()", []),
        ("np.where(x.isna(), 0, x) + I(k > 1)", ["k"]),
        ("I(scale(x) + scale(k))", ["x", "k"]),
        ("bs(x, knots=np.quantile(x, [0.5]))", ["x"]),
        ("I(x > np.median(x.values))", ["x"]),
        ("C(k.astype(int))", ["k"]),
    ],
)
def test_a_term_drops_only_the_rows_where_it_has_no_value(terms, lost):
    model = fl.GLM(f"y ~ {terms}", GAPPED, missing="drop")
    complete = GAPPED.dropna(subset=["y", *lost])
    assert model.n == len(complete)
    assert_array_equal(model.start(), fl.GLM(f"y ~ {terms}", complete).start())


@pytest.mark.parametrize("name", list("yxwon"))
def test_the_default_is_an_error_that_names_the_option(name):
    frame = WHOLE.assign(**{name: GAPPED[name]})
    message = f"at position {3 * list(WHOLE).index(name)}\\b.*missing='drop'"
    with pytest.raises(ValueError, match=message):
        fl.glm("y ~ x", frame, **BY_ROW)
    with pytest.raises(ValueError, match=message):
        fl.glm(frame[list("xwon")], frame.y, **BY_ROW)


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("y ~ log(x - 2)", {}, "is undefined"),
        ("y ~ x", {"x": GAPPED.x.mask(np.arange(N) == 50, np.inf)}, "inf at position 50"),
        ("y ~ x", {"y": GAPPED.y.mask(np.arange(N) == 50, -1)}, "-1.0 at position 50"),
        ("y ~ x + unused", {}, "none is left. `unused` is missing in 90"),
    ],
)
def test_other_faults_stay_errors_at_their_own_positions(formula, changes, message):
    with pytest.raises(ValueError, match=message):
        fl.glm(formula, GAPPED.assign(**changes), family="poisson", missing="drop")


def test_the_option_is_checked():
    with pytest.raises(ValueError, match="missing must be one of 'raise', 'drop', not 'omit'"):
        fl.glm("y ~ x", WHOLE, missing="omit")
    with pytest.raises(ValueError, match="none is left"):
        fl.glm(GAPPED.unused, GAPPED.y, missing="drop")
