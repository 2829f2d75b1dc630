"""Frames as users hold them, with gaps in every column, give the fit of the clean rows in every family."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastlap as fl
from fastlap.families.base import BY_NAME

N = 240
LEVELS = ["low", "mid", "high"]
QUICK = {"method": "laplace", "rng": 0}


def response(name, rng, eta, trials):
    kind = BY_NAME[name]
    if kind.takes_trials:
        return rng.binomial(trials, expit(eta))
    if kind.has_cuts:
        return np.digitize(eta + rng.logistic(size=N), [-0.5, 1])
    if kind.discrete:
        return rng.poisson(rng.gamma(3, np.exp(1 + eta) / 3)) * (rng.random(N) > 0.2)
    return expit(eta + rng.standard_t(4, N) / 2)


def gapped(name):
    """A frame whose first rows each lack one value, the arguments that name its columns, and its complete rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=N).round(2), "k": rng.integers(4, size=N), "flag": rng.random(N) < 0.5})
    table["g"], table["weights"], table["offset"] = rng.choice(LEVELS, N), rng.integers(1, 4, N), rng.random(N) / 4
    if BY_NAME[name].takes_trials:
        table["trials"] = rng.integers(2, 6, N)
    if BY_NAME[name].takes_censoring:
        table["censored"] = rng.random(N) < 0.3
    table["y"] = response(name, rng, table.x.to_numpy() / 2, table.get("trials"))
    table.loc[N - 1, "weights"] = 0
    table.index = rng.permutation(N)
    gaps = table.convert_dtypes().mask(np.eye(*table.shape, dtype=bool))
    return gaps, [one for one in ("weights", "offset", "trials", "censored") if one in table], table[table.shape[1] :]


def as_polars(table):
    return pl.from_pandas(table).with_columns(pl.col("g").cast(pl.Enum(sorted(LEVELS))))


FORMS = {
    "nullable": lambda table: table,
    "categorical": lambda table: table.astype({"g": pd.CategoricalDtype([*sorted(LEVELS), "unused"])}),
    "objects": lambda table: table.astype(object).where(table.notna(), None),
    "objects with NA": lambda table: table.astype(object),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "polars": as_polars,
}


@pytest.mark.parametrize(
    ("name", "form"), [*zip(sorted(BY_NAME), itertools.cycle(FORMS))] + [("gaussian", form) for form in FORMS]
)
def test_gaps_are_dropped_whether_columns_are_named_or_given(name, form, tmp_path):
    gaps, arguments, clean = gapped(name)
    options = {"family": fl.families.Robit(4) if name == "robit" else name, **QUICK}
    formula, data = "y ~ x + k + flag + g", FORMS[form](gaps)
    expected = fl.glm(formula, clean, **{one: clean[one].to_numpy(float) for one in arguments}, **options)
    new = {one: clean[one][-5:].to_numpy() for one in ("offset", "trials") if one in arguments}
    predicted = expected.predict(clean[-5:], **new)

    given = fl.glm(formula, data, missing="drop", **{one: data[one] for one in arguments}, **options)
    named = fl.glm("y ~ .", data, missing="drop", **{one: one for one in arguments}, **options)
    for fit in (given, named):
        assert fit.names == expected.names
        assert_allclose([fit.mean, fit.sd], [expected.mean, expected.sd], rtol=1e-9)
        assert f"Dropped {N - len(clean)} rows" in str(fit)
    named.save(tmp_path / "fit")
    assert_allclose(fl.load(tmp_path / "fit").predict(data[-5:]), predicted, rtol=1e-7)

    numbers = ["x", "k", "flag", *arguments]
    plain = fl.glm(data[numbers], data["y"], missing="drop", **{one: one for one in arguments}, **options)
    same = fl.glm("y ~ . - g", gaps, missing="drop", **{one: one for one in arguments}, **options)
    assert_allclose(plain.mean, same.mean, rtol=1e-7)


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        pa.Table.from_pandas,
        lambda table: pa.Table.from_pandas(table).to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: pl.from_pandas(table).cast({"y": pl.Enum(LEVELS), "g": pl.Enum(LEVELS)}),
    ],
    ids=["pandas", "pyarrow", "pandas on arrow", "polars"],
)
def test_a_declared_order_is_kept(form):
    gaps = gapped("ordinal")[0].reset_index(drop=True)
    in_order = pd.CategoricalDtype(LEVELS, ordered=True)
    data = form(gaps.assign(y=gaps.y.map(dict(enumerate(LEVELS)))).astype({"y": in_order, "g": in_order}))
    options = {"family": "ordinal", "missing": "drop", **QUICK}
    expected = fl.glm("y ~ C(g, levels=['low', 'mid', 'high'])", gaps, **options)
    assert_allclose(fl.glm("ordered(y) ~ g", data, **options).mean, expected.mean)
    assert_allclose(fl.glm("y ~ g", data, **options).mean, expected.mean)
    assert_allclose(fl.glm(gaps.x, data["y"], **options).mean, fl.glm(gaps.x, gaps.y, **options).mean)


@pytest.mark.parametrize(
    ("argument", "remedy"),
    [({"weights": "weigths"}, "Did you mean 'weights'"), ({"offset": "log(k)"}, r"write offset\(log\(k\)\)")],
)
def test_a_name_that_is_no_column_gets_a_remedy(argument, remedy):
    with pytest.raises(ValueError, match=remedy):
        fl.glm("y ~ x", gapped("gaussian")[2], **argument)


def test_a_keyword_from_another_library_is_refused_by_name():
    with pytest.raises(TypeError, match="glm has no argument 'REML'"):
        fl.glm(np.ones((3, 1)), [1, 2, 4], REML=False)
    with pytest.raises(TypeError, match="density has no argument 'bw_method'"):
        fl.density([1, 2, 4], bw_method="scott")
