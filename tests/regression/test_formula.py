"""Formulas, judged by their design matrices against columns built by hand."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

import fastlap as fl
from fastlap.priors import Flat
from fastlap.regression.formula import FormulaPredictors, Frame

N = 120


def sample(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "y": rng.normal(size=N),
            "x": rng.uniform(1, 5, N),
            "z": rng.normal(size=N),
            "k": rng.integers(1, 5, N),
            "a": rng.integers(1000, 4000, N),
            "g": rng.choice(list("abc"), N),
            "h": rng.choice(list("uv"), N),
            "f": rng.random(N) < 0.5,
            "e": rng.random(N) < 0.5,
            "o": pd.Categorical(rng.choice(["low", "mid", "high"], N), ["low", "mid", "high"], ordered=True),
            "d": pd.to_datetime("2015-01-01") + pd.to_timedelta(rng.integers(0, 2000, N), "D"),
        },
        index=rng.permutation(N) // 2,  # labels that repeat
    )
    return frame.assign(m=frame.z.where(np.arange(N) % 10 != 3), gm=frame.g.where(np.arange(N) % 10 != 3))


FRAME = sample(0)
x, z, k, a, f, e, m = (FRAME[name].to_numpy(np.float64) for name in "xzkafem")
ga, gb, gc, hu, hv = (1.0 * (FRAME[name] == level).to_numpy() for name, level in zip("ggghh", "abcuv", strict=True))
ONES = np.ones(N)


def design(formula, frame=FRAME, intercept=True):
    predictors = FormulaPredictors(formula if " ~ " in formula else f"y ~ {formula}", intercept)
    matrix, left = predictors.learn_both(Frame(frame))
    return predictors, matrix, left.values


def quick(X, y, **options):
    return fl.glm(X, y, **{"family": "gaussian", "prior": Flat(), "method": "laplace", **options})


def assert_same_span(matrix, expected):
    rank = np.linalg.matrix_rank
    assert matrix.shape[1] == rank(matrix) == rank(expected) == rank(np.hstack([matrix, expected]))


# fmt: off
ROW_WISE = [
    # R's caret
    ("I(k^2)", k**2), ("I(2*k^2 + 1)", 2 * k**2 + 1), ("I(-x^2)", -(x**2)), ("I((2*k)^2)", 4 * k**2), ("{k^3}", k**3),
    ("np.log(k^2)", 2 * np.log(k)), ("I(f^2)", f), ("I(2^-k)", 0.5**k), ("I(k^2^3)", k**8), ("I(k^k/2)", k**k / 2),
    # integers and booleans
    ("I(a**6)", a**6), ("I(2**(20*k))", 2 ** (20 * k)), ("I(k**-1)", 1 / k), ("I(a*a*a*a*a*a)", a**6),
    ("I(a * 10**17)", a * 1e17), ("I(a * 100000000000000000000)", a * 1e20), ("np.power(a, 6)", a**6),
    ("a.pow(6)", a**6), ("np.square(a**3)", a**6), ("np.reciprocal(k)", 1 / k), ("np.prod([a**3, a**3], axis=0)", a**6),
    ("I(a.astype('int16')**2)", a**2), ("I(d.dt.year**6)", FRAME.d.dt.year.to_numpy(float) ** 6),
    ("a.apply(lambda v: v**6)", a**6), ("I(poly(a, 6, raw=TRUE)[:, 5])", a**6), ("I(a << 60)", a * 2.0**60),
    ("I(f + e)", f + e), ("I(f - e)", f - e), ("I(-f)", -f), ("np.add(f, e)", f + e), ("np.exp(f)", np.exp(f)),
    ("I((x > 2) + (z > 0))", 1.0 * (x > 2) + (z > 0)), ("I(a // 7 + a % 7)", a // 7 + a % 7),
    # logic
    ("I(x > 2 & z < 1)", (x > 2) & (z < 1)), ("I((x > 2) | (z < 0))", (x > 2) | (z < 0)), ("I(!f)", 1 - f),
    ("I(k == 1 | f & e)", (k == 1) | (f * e > 0)), ("I(~(k - 1).clip(0, 1))", k == 1), ("I(!k == 1)", k != 1),
    ("I(2 < x < 3)", (x > 2) & (x < 3)), ("I(f == TRUE)", f), ("I(o > 'low')", FRAME.o != "low"),
    # functions and methods
    ("log(x)", np.log(x)), ("log(x, 2)", np.log2(x)), ("exp10(z)", 10**z), ("sqrt (x)", x**0.5), ("abs(z)", abs(z)),
    ("np.where(z > 0, log(z), 0)", np.log(np.where(z > 0, z, 1))), ("x.clip(2, 3).round(1)", x.clip(2, 3).round(1)),
    ("I(g.str.upper() == 'B')", gb), ("I(g.str[0] != ')^&')", ONES), ("k.isin(c(1, 2))", k < 3),
    ("np.isin(g, ['a', 'c'])", ga + gc), ("d.dt.month", FRAME.d.dt.month),
    ("np.digitize(x, [2, 3])", x.clip(1, 3) // 1 - 1),
    ("d.dt.isocalendar().week", [day.isocalendar().week for day in FRAME.d]), ("np.mean([x, z], axis=0)", (x + z) / 2),
    ("I((d - np.datetime64('2015-01-01')) / np.timedelta64(1, 'D'))", [day.toordinal() - 735599 for day in FRAME.d]),
    ("g.map({'a': 1, 'b': 2, 'c': 5})", ga + 2 * gb + 5 * gc), ("np.array([0, 1, 4, 9, 16])[k]", k**2),
    ("o.map({'low': 0, 'mid': 1, 'high': 2})", FRAME.o.cat.codes),
    ("np.select([f, e], [1, 2], 0)", f + 2 * e * (1 - f)),
    ("k.apply(lambda k: k & 1 or 5)", np.where(k % 2, 1, 5)), ("I([u * v for u, v in zip(x, z)])", x * z),
    ("sum([f, e])", f + e), ("k.transform(np.square)", k**2), ("I(np.c_[x, z][:, 1])", z),
    # transforms remember the fit, each use of them
    ("scale(x)", (x - x.mean()) / x.std(ddof=1)), ("standardize(x)", (x - x.mean()) / x.std()),
    ("I(center(x) * center(x))", (x - x.mean()) ** 2), ("scale(x, center=x.min(), scale=FALSE)", x - x.min()),
    # missing values that the term deals with
    ("m.isna()", np.isnan(m)), ("I(m.fillna(1) > 0)", ~(m <= 0)), ("np.nan_to_num(m)", np.nan_to_num(m)),
    ("np.where(m.isna(), 2, m > 0)", np.where(np.isnan(m), 2, m > 0)), ("I(m.notna() & m > 0)", m > 0),
    ("np.select([m.isna(), m > 0], [0, 1], 0)", m > 0), ("gm.str.contains('a', na=False)", ga * ~np.isnan(m)),
]
# fmt: on


@pytest.mark.parametrize(("term", "expected"), ROW_WISE, ids=[term for term, _ in ROW_WISE])
def test_a_term_has_its_value_at_the_fit_and_on_any_few_rows(term, expected):
    predictors, matrix, _ = design(term)
    assert_allclose(matrix, np.column_stack([ONES, expected]).astype(float), rtol=1e-12, atol=1e-14)
    restored = pickle.loads(pickle.dumps(predictors))
    for rows in (slice(0, 0), slice(0, 1), slice(3, 4), slice(50, 20, -1)):
        assert_allclose(restored.matrix(FRAME[rows]), matrix[rows], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("I(k^2)", k**2),
        ("k^2", k**2),
        ("x - z", x - z),
        ("x / k", x / k),
        ("{f + e}", f + e),
        ("f", f),
        ("z > 0", z > 0),
    ],
)
def test_the_response_is_arithmetic(response, expected):
    assert_allclose(design(f"{response} ~ y")[2], expected)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(x + z + k)^2 - z:k", {"Intercept": ONES, "x": x, "z": z, "k": k, "x:z": x * z, "x:k": x * k}),
        ("x:z + z:x + x + 1", {"Intercept": ONES, "x:z": x * z, "x": x}),
        ("a:I(a**5) + -1", {"a:I(a ** 5)": a**6}),
        ("0 + g + h", {"g[a]": ga, "g[b]": gb, "g[c]": gc, "h[T.v]": hv}),
        ("h/x", {"Intercept": ONES, "h[T.v]": hv, "h[u]:x": hu * x, "h[v]:x": hv * x}),
        ("x %in% h", {"Intercept": ONES, "h[u]:x": hu * x, "h[v]:x": hv * x}),
        ("x:h + x", {"Intercept": ONES, "x:h[T.v]": x * hv, "x": x}),
        (
            "g:h + h + g",
            {"Intercept": ONES, "g[T.b]:h[T.v]": gb * hv, "g[T.c]:h[T.v]": gc * hv}
            | {"h[T.v]": hv, "g[T.b]": gb, "g[T.c]": gc},
        ),
        ("x * f", {"Intercept": ONES, "x": x, "f": f, "x:f": x * f}),
        ("x:f", {"Intercept": ONES, "x:f[False]": x * (1 - f), "x:f[True]": x * f}),
        ("f - 1", {"f[False]": 1 - f, "f[True]": f}),
        ("o", {"Intercept": ONES, "o[T.mid]": FRAME.o == "mid", "o[T.high]": FRAME.o == "high"}),
        ("C(k // 2)", {"Intercept": ONES, "C(k // 2)[T.1]": k // 2 == 1, "C(k // 2)[T.2]": k == 4}),
        ("C(g, Sum)", {"Intercept": ONES, "C(g, Sum)[S.a]": ga - gc, "C(g, Sum)[S.b]": gb - gc}),
        ("C(h, Treatment('v'))", {"Intercept": ONES, "C(h, Treatment('v'))[T.u]": hu}),
        ("C(h, levels=['w', 'v', 'u'])", {"Intercept": ONES, "C(h, levels=['w', 'v', 'u'])[T.u]": hu}),
        ("C(g, [[-1], [0], [1]])", {"Intercept": ONES, "C(g, [[-1], [0], [1]])[1]": gc - ga}),
        ("np.where(f, 'p', 'q')", {"Intercept": ONES, "np.where(f, 'p', 'q')[T.q]": 1 - f}),
    ],
)
def test_terms_have_these_names_and_columns(formula, expected):
    predictors, matrix, _ = design(formula)
    assert predictors.names == list(expected)
    assert_allclose(matrix, np.column_stack(list(expected.values())), rtol=1e-14)
    assert_array_equal(predictors.matrix(FRAME[7:8]), matrix[7:8])


@pytest.mark.parametrize("formula", ["g:h:f", "f:g:h + g - 1", "h:g + f:h:g + f", "g*h*f", "(f + g + h)^3 - 1"])
def test_any_order_of_categorical_terms_spans_the_cells_with_full_rank(formula):
    assert_same_span(design(formula)[1], pd.get_dummies(FRAME.g + FRAME.h + FRAME.f.astype(str)).to_numpy(float))


def test_the_dot_and_the_intercept_argument():
    frame = FRAME[["x", "y", "z", "k"]]
    assert design("exp(y) ~ . - x", frame)[0].names == ["Intercept", "z", "k"]
    assert design("(. - k)^2", frame, intercept=False)[0].names == ["x", "z", "x:z"]
    assert quick("y ~ . - k", frame, offset="k").names == ["Intercept", "x", "z", "sigma"]


class TestSplines:
    GRID = np.linspace(x.min(), x.max(), 50)

    @pytest.mark.parametrize("suffix", ["", " - 1"])
    @pytest.mark.parametrize(
        ("term", "knots", "ends"),
        [("cr(x, df=4)", 4, "natural"), ("cc(x, df=4)", 5, "periodic"), ("I(2 * cr(x, df=5))", 5, "natural")],
    )
    def test_a_cubic_spline_has_full_rank_and_recovers_its_curve(self, term, knots, ends, suffix):
        heights = np.array([1, 3, -2, 4, 1])[:knots]
        curve = CubicSpline(np.quantile(x, np.linspace(0, 1, knots)), heights, bc_type=ends)
        predictors, matrix, _ = design(term + suffix)
        assert np.linalg.matrix_rank(matrix) == matrix.shape[1] == knots - (ends == "periodic")
        assert_allclose(predictors.matrix({"x": self.GRID}) @ np.linalg.lstsq(matrix, curve(x))[0], curve(self.GRID))

    @pytest.mark.parametrize("options", ["", ", include_intercept=True"])
    def test_b_splines_with_knots_in_any_order(self, options):
        basis = BSpline.design_matrix(x, np.r_[4 * [x.min()], 2, 3, 4 * [x.max()]], 3).toarray()
        assert_allclose(design(f"bs(x, knots=[3, 2]{options})")[1][:, 1:], basis[:, 1:], atol=1e-14)
        by_group = np.hstack([hu[:, None] * basis, hv[:, None] * basis])
        assert_same_span(design(f"h * bs(x, knots=[3, 2]{options})")[1], by_group)

    def test_several_splines_fit_under_a_flat_prior(self):
        fit = quick("y ~ cr(x, df=4) + cc(z, df=3) + h:cr(x, df=4)", FRAME)
        assert len(fit.names) == 1 + 3 + 2 + 4 + 1
        assert_allclose(fit.predict(FRAME).mean(), FRAME.y.mean())

    def test_polynomials_are_orthonormal(self):
        matrix = design("poly(x, 3)")[1]
        assert_same_span(matrix, np.vander(x, 4))
        assert_allclose(matrix.T @ matrix, np.diag([N, 1, 1, 1]), atol=1e-12)

    def test_knots_computed_from_the_data_are_remembered(self):
        predictors, matrix, _ = design("bs(x, knots=np.quantile(x + z / 9, [0.3, 0.6]))")
        assert_allclose(predictors.matrix({"x": x[:5]}), matrix[:5])

    def test_splines_continue_beyond_the_data_as_in_r(self):
        """predict(lm(y ~ bs(x, df = 5))) and the same with ns(x, df = 3), at x = -2 and 15."""
        data, new = {"x": np.arange(12.0), "y": np.sin(np.arange(12.0))}, {"x": [-2, 15]}
        assert_allclose(quick("y ~ bs(x, df=5)", data).predict(new), [-11.70083338, -2.45629494], rtol=1e-6)
        assert_allclose(quick("y ~ cr(x, df=4)", data).predict(new), [1.80711720, -2.94757189], rtol=1e-6)
        with pytest.raises(ValueError, match="-2 lies outside the spline's range"):
            quick("y ~ bs(x, df=5, extrapolation='raise')", data).predict(new)


@pytest.mark.parametrize(
    "term",
    [
        *["I(x > x.median())", "I(x - x.mean())", "I(x / x.max())", "I(x > np.quantile(x, 0.9))", "x.rank()"],
        *["np.cumsum(x)", "x.shift().fillna(0)", "np.nan_to_num(lag(x))", "m.ffill()", "m.fillna(m.mean())"],
        *["C(x > x.median())", "z:I(x > x.median())", "scale(x.rank())", "bs(x.cumsum(), df=4)", "k.isin(k[:2])"],
        *["np.digitize(x, np.quantile(x, [0.5]))", "x.groupby(g.values).transform('mean')", "x.apply('cumsum')"],
        *["x.apply(lambda v: v > x.mean())", "k.isin(a.map(lambda a: a // 1000))", "I(x * np.arange(120))"],
        *["I(x / np.sum([x, z]))", "x.transform('cumsum')", "x.pipe(lambda v: v - v.mean())"],
        *["np.maximum.accumulate(x)", "I(x / len(x))", "g.astype('category').cat.codes", "I(x.values[::-1])"],
        *["I((d - d.min()).dt.days)", "np.clip(x, *np.quantile(x, [0.01, 0.99]))", "I([v / max(x) for v in x])"],
    ],
)
def test_a_term_that_depends_on_other_rows_fits_but_never_predicts(term):
    predictors, matrix, _ = design(term)
    assert len(matrix) == N
    with pytest.raises(ValueError, match="depend on other rows"):
        predictors.matrix(FRAME)


class TestColumns:
    def test_odd_names(self):
        names = ["Sepal.Length", "body mass", "class", "µg", "C", "I", "scale", "log", "np", "Sum", "T", 7]
        frame = FRAME.copy()
        for j, name in enumerate(names):
            frame[name] = x + j
        terms = ["log(Sepal.Length)", "log(`body mass`)", "log(class)", "log(µg)", "log(C)", "I(log(I))"]
        terms += ["log(scale(scale, 0, 1))", "log(log)", "np.log(np)", "log(Sum)", "log(T)", "log(Q('7'))"]
        predictors, matrix, _ = design(" + ".join([*terms, "C(h, Sum)", "`body mass`"]), frame)
        assert predictors.names == ["Intercept", *terms, "C(h, Sum)[S.u]", "body mass"]
        assert_allclose(matrix[:, 1:-2], np.log(x[:, None] + np.arange(12)))

    @pytest.mark.parametrize("start", [2**53, 2**63 - 9, 2**63, 10**30])
    @pytest.mark.parametrize("kind", [int, Decimal])
    def test_huge_codes_stay_distinct(self, start, kind):
        frame = {"y": z, "id": [kind(start + int(code)) for code in k]}
        predictors, matrix, _ = design("C(id) + I(id % 2)", frame)
        assert predictors.names[1:4] == [f"C(id)[T.{start + code}]" for code in (2, 3, 4)]
        assert_array_equal(matrix[:, 1:], np.column_stack([k == 2, k == 3, k == 4, (start % 2 + k) % 2]))
        assert_array_equal(predictors.matrix({"id": [start + 3]})[0, :4], [1, 0, 1, 0])

    @pytest.mark.parametrize(
        "convert",
        [
            lambda frame: frame.astype({"k": np.uint8, "a": np.int16, "f": np.int8}),
            lambda frame: frame.astype({"k": float, "a": np.float32, "g": "category", "o": str}),
            lambda frame: frame.astype({"k": "category", "d": "datetime64[s]"}),
            lambda frame: frame.astype(object),
            lambda frame: frame.assign(d=frame.d.dt.date),
            pd.DataFrame.convert_dtypes,
            lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
            lambda frame: frame.to_dict("list"),
            lambda frame: frame.to_records(index=False),
            lambda frame: pl.from_pandas(frame).with_columns(pl.col("d").dt.date()),
            lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        ],
    )
    def test_new_rows_may_come_in_other_dtypes(self, convert):
        formula = "I(a**6) + C(k) + I(k.astype(str) == '2') + x:f + g + I(o > 'low') + d.dt.year + d.astype('int64')"
        predictors, matrix, _ = design(formula)
        assert_array_equal(predictors.matrix(convert(FRAME[:9])), matrix[:9])

    def test_time_zones(self):
        frame = FRAME.assign(d=FRAME.d.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
        for data in (frame, pl.from_pandas(frame)):
            predictors, matrix, _ = design("d.dt.hour", data)
            assert_array_equal(matrix[:, 1], 9)
            assert_array_equal(predictors.matrix(frame.assign(d=frame.d.dt.tz_convert("UTC"))), matrix)
            with pytest.raises(ValueError, match="time zone"):
                predictors.matrix(FRAME)

    @pytest.mark.parametrize(
        "library",
        [pd.DataFrame, pl.DataFrame, pa.table, lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype)],
    )
    def test_decimals_are_numbers_in_every_argument(self, library):
        numbers = {"y": FRAME.y.to_numpy().round(2), "x": x.round(2), "offset": z.round(2), "w": k}
        decimals = library({name: [Decimal(f"{value:.2f}") for value in values] for name, values in numbers.items()})
        options = {"offset": "offset", "weights": "w"}
        expected = quick("y ~ x", numbers, **options)
        predictors = library({name: [Decimal(f"{v:.2f}") for v in numbers[name]] for name in ["x", "offset", "w"]})
        for fit in (
            quick("y ~ x", decimals, **options),
            quick("y ~ x", decimals, offset=decimals["offset"], weights=decimals["w"]),
            quick(predictors, decimals["y"], **options),
        ):
            assert fit.names == expected.names
            assert_allclose(fit.mode, expected.mode)
            assert_allclose(fit.predict(decimals, offset="offset"), expected.predict(numbers))

    @pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
    @pytest.mark.parametrize(
        ("values", "cause"),
        [
            (["1", "2.5", "3"], "numbers held as text"),
            (["130", "?", "95"], r"numbers held as text, such as '130', with '\?'"),
            (["1", "?", "NA"], "numbers held as text"),
            (["$1,200", "-3e2", "5%"], "numbers held as text"),
            (["2020-01-01", "2020-01-02", "2021-05-01"], "dates held as text"),
            ([datetime.date(2020, 1, day) for day in (1, 2, 3)], "holds dates"),
            ([datetime.datetime(2020, 1, 1, hour) for hour in (1, 2, 3)], "holds dates"),
            ([datetime.timedelta(days) for days in (1, 2, 3)], "holds durations"),
            ([datetime.time(hour) for hour in (1, 2, 3)], "objects of type time"),
        ],
    )
    def test_what_is_not_a_number_needs_c(self, values, cause, library):
        frame = library({"y": z[:6], "v": 2 * values})
        for formula in ("v", "I(y):v", ".", "v ~ y"):
            with pytest.raises(ValueError, match=f"^`v` .*{cause}"):
                design(formula, frame)
        with pytest.raises(TypeError, match=r"^Column 'v' of X holds"):
            quick(frame, z[:6])
        predictors, matrix, _ = design("C(v) - 1", frame)
        assert_array_equal(matrix @ matrix.T, np.tile(np.eye(3), (2, 2)))
        assert_array_equal(predictors.matrix({"v": values[1:2]}), matrix[1:2])

    @pytest.mark.parametrize("levels", [["<25", "25-29", ">35"], ["0", "1+"], ["10mg", "20mg"], ["NA", "EU"]])
    def test_labels_with_digits_are_levels(self, levels):
        assert len(design("v", {"y": z[:6], "v": np.resize(levels, 6)})[0].names) == len(levels)

    @pytest.mark.parametrize(
        ("new", "message"),
        [
            ({"x": ["1.5"]}, "`x` held numbers at the fit, but holds text"),
            ({"g": [1]}, "`g` held text at the fit, but holds numbers"),
            ({"f": [2]}, "`f` held booleans at the fit, but holds numbers"),
            ({"g": ["q"]}, "g has the level 'q', which the fit did not see"),
            ({"o": ["top"]}, "o has the level 'top'"),
            ({"k": [2.5]}, r"C\(k\) has the level 2.5"),
            *[({name: [None]}, f"`{name}` contains null") for name in "xgfok"],
        ],
    )
    def test_bad_new_rows(self, new, message):
        predictors = design("x + g + f + I(o > 'low') + C(k)")[0]
        good = {"x": 1.5, "g": "a", "f": True, "o": "mid", "k": 2}
        assert_array_equal(predictors.matrix(good), [[1, 1.5, 0, 0, 1, 1, 1, 0, 0]])
        with pytest.raises(ValueError, match=message):
            predictors.matrix(good | new)
        with pytest.raises(ValueError, match="lack the column `g`"):
            predictors.matrix({"x": [1]})

    def test_lazy_frames_say_what_to_call(self):
        frame = pl.DataFrame({"y": z, "x": x})
        for call in (
            lambda: quick("y ~ x", frame.lazy()),
            lambda: quick("y ~ 1", frame.lazy(), offset="x"),
            lambda: quick(frame.lazy(), z),
            lambda: quick("y ~ x", frame).predict(frame.lazy()),
            lambda: quick(x, z).predict(frame.lazy()),
        ):
            with pytest.raises(TypeError, match=r"LazyFrame.*collect\(\)"):
                call()

    def test_series_in_a_dict_must_share_their_index(self):
        with pytest.raises(ValueError, match="different pandas indexes"):
            design("x", {"y": pd.Series(z), "x": pd.Series(x)[::-1]})

    def test_positions_count_the_rows_of_weight_zero(self):
        with pytest.raises(ValueError, match="first at position 13"):
            quick("y ~ m", FRAME, weights=np.arange(N) > 5)


ODD = FRAME.assign(t=FRAME.k.astype(str), mixed=FRAME.k.astype(object).where(k > 1, "?"), **{"body mass": x})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *[(term, "`m` contains null") for term in ["m", "I(m > 0)", "np.where(m > 0, 1, 0)", "scale(m)", "m ~ x"]],
        *[(term, "`m` contains null") for term in ["m.between(0, 1)", "np.digitize(m, [0])", "I((m > 0).fillna(1))"]],
        *[(term, "`gm` contains null") for term in ["gm", "C(gm)", "I(gm == 'a')", "gm.isin(['a'])", "gm.astype(str)"]],
        *[(term, "`t` has numbers held as text") for term in ["log(t)", "I(t * 2)", "I(t == 1)", "I(t > '2')"]],
        *[(term, "`t` has numbers held as text") for term in ["I(t)", "poly(t, 2)", "t.isin([1, 2])"]],
        ("mixed", r"`mixed` has numbers held as text, .* with '\?'"),
        ("I(log(z) > 0)", r"I\(log\(z\) > 0\) is undefined \(NaN\) in \d+ of 120 rows"),
        ("I(x > np.median(m.values))", ".* is undefined"),
        ("X", "The frame has no column `X`. Did you mean `x`"),
        ("log(scale)", "The frame has no column `scale`"),
        ("log(body mass)", "The name 'body mass' .* backticks"),
        ("as.character(g)", r"as.character\(\) is not .* Write C\(g\)"),
        ("relevel(g, ref='q')", ".* has no level 'q'. Choose the reference from 'a', 'b', 'c'"),
        ("relevel(factor(k), 2)", ".* R reads ref=2 as a position"),
        ("ns(x.clip(0, 2), 4)", ".* must be distinct and lie strictly between"),
        ("rms::rcs(x, 3)", "R's :: has no meaning"),
        ("Surv(x, f) + z", r"Surv\(\) is not .* the whole response"),
        ("Surv(x, k) ~ z", r"The event of Surv\(x, k\) has the values .* as with k == "),
        ("Surv(x, g) ~ z", r"The event of Surv\(x, g\) has the values .* as with g == '"),
        ("Surv(x, a, f) ~ z", r"Surv\(x, a, f\) is not of the form .* Late entry"),
        ("Surv(x, f, type='interval') ~ z", r"Surv.* is not of the form"),
        ("Surv(x, ) ~ z", r"Surv\(x, \) has an empty argument"),
        ("cbind(k, a) ~ x", r"cbind\(k, a\) gives successes and failures, so it needs a family such as 'binomial'"),
        ("cbind(k, a, x) ~ z", r"cbind\(\) takes successes and failures"),
        ("cbind(x, z)", r"cbind\(\) is not .* the whole response"),
        ("x - offset(z)", r"offset\(z\) must be added as a term of its own"),
        ("g * offset(z)", r"offset\(z\) must be added"),
        ("offset(z):g", r"offset\(z\) must be added"),
        ("g:(x + offset(z) + k)", r"offset\(z\) must be added"),
        ("log(offset(x))", r"offset\(\) is not .* a term of its own"),
        ("offset(g)", r"offset\(g\) is not one column of numbers"),
        ("offset(log(k - 1))", r"offset\(log\(k - 1\)\) is infinite in"),
        ("pd.qcut(x, 3)", r"pd.qcut\(\) is not .*np.digitize"),
        ("C(g, Treatmnt('b'))", r"Treatmnt\(\) is not .* Did you mean Treatment\(\)"),
        ("bs(x, df=4, Boundary.knots=9)", ".* Boundary.knots must be two numbers"),
        ("cbrt(x)", r"cbrt\(\) is not .* np.cbrt"),
        ("I(f == T)", "The frame has no column `T`. For R's constant, write True"),
        ("I(k^2 %% 3)", "The operands of %% are not plain"),
        ("I(-k %% 3)", "The operands of %% are not plain"),
        ("I(k %in% 1:2)", "The operands of %in% are not plain"),
        ("x + x^2", r"Outside I\(\), x\^2 crosses terms and is no power. Write I\(x\^2\)"),
        ("log(x)**2", r"Outside I\(\), log\(x\)\*\*2"),
        ("x + x:x", "x:x crosses a term with itself"),
        ("x - z", "- z removes nothing"),
        ("x / 10", "10 is not a term"),
        ("g * (x - 1)", ".* has a number inside an interaction"),
        ("x | g", r"\| is out of place"),
        ("c(g)", r"c\(\) makes a list.* write C\(g\)"),
        ("i(x^2)", r"i\(\) is not .* Did you mean I\(\)"),
        ("surv(x, f) ~ z", r"surv\(\) is not .* Did you mean Surv\(\)"),
        ("np.sqr(x)", r"np.sqr\(\) is not .* Did you mean np.sqrt\(\)"),
        ("I(g = 'a')", ".* is not a valid expression. To compare, write =="),
        ("ifelse(g = 'a', 1, 0)", ".* To compare, write =="),
        ("factor(k, levels=1:4)", r".* range\(1, 5\)"),
        ("scale(x)[,1]", ".* needs no index"),
        ("log(o)", ".* it does arithmetic on categories"),
        ("x + z > 0", r"> is no operator .* I\(x > 0\)"),
        ("x z", "z is out of place"),
        ("x +", "The formula ends"),
        ("log(x", r"A closing \) is missing"),
        ("x + y", "The response y is also a predictor"),
        ("k + a ~ x", "The response must be one numeric column"),
        ("g ~ x", "The response must be one numeric column"),
        ("x ~ y ~ z", "The formula must have the form"),
        ("I(k & 1)", ".* take only True and False"),
        ("I(f ^ e)", ".* For exclusive or"),
        ("I(k == '1')", ".* compares text with numbers"),
        ("np.maximum(x, z, k)", ".* takes 2 argument"),
        ("max(x, 0)", ".* np.maximum"),
        ("I(2)", ".* one value for each"),
        ("x.sort_values()", ".* another order"),
        ("cr(x, df=2)", ".* straight line"),
        ("poly(k, 4)", ".* less than the number of distinct values"),
        ("bs(x.clip(0, 2), df=5)", ".* must lie strictly between"),
        ("bs(x, df=4, constant=TRUE)", ".* include_intercept"),
        ("C(k, contr.treatment(4))", ".* as a count or a position"),
        ("C(g, Treatment('q'))", "The contrasts .* do not fit its levels"),
        ("C(g, levels=['a', 'b'])", ".* outside of the nominated levels: 'c'"),
        (":".join(f"I(x > {j / 10})" for j in range(30)), ".* past the limit"),
    ],
)
def test_a_refusal_starts_with_its_cause(formula, message):
    with pytest.raises(ValueError, match=f"^{message}") as caught:
        quick(formula if " ~ " in formula else f"y ~ {formula}", ODD)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 230 + len(formula)
