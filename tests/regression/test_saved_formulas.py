"""A saved formula gives the columns that it gave before, and is never more than checked data."""

import ast
import builtins
import copy
import enum
import functools
import operator
import re
import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastlap as fl
from fastlap._util import archive
from fastlap.regression.formula import functions, nodes
from support.examples import examples
from support.regressions import EVERY_TERM, LEVELS, fit_formula, frame, saved_and_loaded

FITTED, NEW = frame(200)[:150], frame(200)[150:]


def outcome(fit, rows):
    """The predictions, or the message that refuses them."""
    try:
        return np.asarray(fit.predict(rows, level=0.9))
    except ValueError as error:
        return str(error)


def assert_survives(terms, folder, fitted=FITTED, new=NEW):
    fit = fit_formula(terms, fitted)
    loaded = saved_and_loaded(fit, folder)
    assert str(loaded) == str(fit)
    for rows in (fitted, new, new[:1], new[:0]):
        assert_array_equal(loaded.predict(rows, level=0.9), fit.predict(rows, level=0.9))
    return loaded


@pytest.mark.parametrize(
    "term",
    [
        *EVERY_TERM,
        *["1", "0 + g:h + x", "g * h * f", "h / bs(x, df=4, extrapolation='clip')", "C(x > 9) * z + C(x > 9):g"],
        *["I(k << 60)", "I(k >> 1)", "I(huge_ % 2)", "I(k * 10**30)", "I(g + 'x' == 'ax')", "np.where(f, 'p', g)"],
        *["abs(z)", "pow(x, 2)", "np.mod(k, 3)", "np.around(x, decimals=1)", "np.atan2(x, z)", "I(x * float('1.5'))"],
        *["np.isin(k, c(1, 2))", "np.digitize(x, np.arange(3) * 2)", "np.isin(k, range(3))", "np.minimum(x, np.inf)"],
        *["I(d > np.datetime64('2017'))", "I(2 * cr(x, df=4))", "scale(poly(x, 2))", "cs(x, knots=[2, 3])", "C(C(k))"],
        *["hashed(k, 3)", "hashed(h, 9)", "hashed(o, 9, Sum)", "hashed(zoned_, 99)", "hashed(interval_, 99)"],
        *["C(k, levels=[4, 3, 2, 1, 0])", "C(g, contr.SAS)", "C(g, spans_intercept=False)", "C(g, {'u': [1, 2, 4]})"],
        "I({})".format(" + ".join(["x"] * 200)),
    ],
    ids=lambda term: term[:50],
)
def test_a_term_predicts_as_before(term, tmp_path):
    assert_survives([term], tmp_path)


def test_the_options_of_a_transform_may_be_any_code_since_only_what_it_learnt_is_saved(tmp_path):
    term = "cr(x, knots=np.quantile(x + z.abs().map(lambda v: v / 9), [0.3, 0.6]))"
    loaded = assert_survives([term], tmp_path)
    assert_array_equal(loaded.predict({"x": NEW.x}), loaded.predict(NEW))


@pytest.mark.parametrize("form", ["inferred", "unordered", "ordered"])
@pytest.mark.parametrize("kind", LEVELS)
def test_levels_of_every_type(kind, form, tmp_path):
    second = np.arange(8) % 2 == 1
    column = pd.Series([LEVELS[kind][int(one)] for one in second])
    if form != "inferred":
        categories = pd.Index(LEVELS[kind][::-1], tupleize_cols=False)
        column = pd.Series(pd.Categorical.from_codes(1 - second, categories, ordered=form == "ordered"))
    data = pd.DataFrame({"v": column, "y": 10.0 * second})
    loaded = assert_survives(["C(v)"], tmp_path, data, data[::-1])
    assert_array_equal(loaded.predict(data) > 5, second)


def test_new_rows_are_converted_and_refused_as_before(tmp_path):
    fit = fit_formula(["x", "C(k)", "g", "h", "f", "I(o > 'low')", "I(d > np.datetime64('2017'))"], FITTED)
    loaded = saved_and_loaded(fit, tmp_path)
    new = NEW[list("xkghfod")]
    for rows in (new.astype(object), new.convert_dtypes(), new.to_dict("list"), pl.from_pandas(new)):
        assert_array_equal(loaded.predict(rows), fit.predict(new))
    zoned = new.d.dt.tz_localize("UTC")
    for change in ({"x": "1"}, {"x": np.nan}, {"k": 2.5}, {"g": "q"}, {"h": "q"}, {"f": 2}, {"o": "top"}, {"d": zoned}):
        message = outcome(loaded, new.assign(**change))
        assert isinstance(message, str)
        assert message == outcome(fit, new.assign(**change))


def test_instants_may_come_in_any_zone_even_in_an_hour_that_repeats(tmp_path):
    hours = pd.Series(pd.date_range("2021-10-31", periods=3, freq="h", tz="UTC").repeat(2))
    data = pd.DataFrame({"t": hours.dt.tz_convert("Europe/London"), "y": np.arange(6.0)})
    for fitted in (data, data.astype({"t": "category"}), data.assign(t=pd.Categorical(data.t, ordered=True))):
        loaded = assert_survives(["C(t)"], tmp_path, fitted, fitted[::-1])
        assert_array_equal(loaded.predict({"t": hours.dt.tz_convert("Asia/Tokyo")}), loaded.predict(fitted))


def test_a_lag_is_saved_and_still_refuses_to_predict(tmp_path):
    fit = fit_formula(["np.nan_to_num(lag(x, 2))"], FITTED)
    assert "may depend on other rows, through lag(x, 2)" in outcome(saved_and_loaded(fit, tmp_path), NEW)


def test_the_file_does_not_grow_with_the_rows(tmp_path):
    terms = ["hashed(id, 4)", "hashed(code, 4)", "C(k, levels=k)", "bs(x, df=5)", "cr(z, df=4)", "scale(x + z):g"]
    sizes = []
    for rows in (200, 20_000):
        ids = {"id": pd.Categorical(np.arange(rows).astype(str)), "code": pd.Categorical(np.arange(rows, dtype="i4"))}
        fit_formula(terms, frame(rows).assign(**ids)).save(tmp_path / "fit")
        sizes.append((tmp_path / "fit").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 100


def test_every_elementwise_ufunc_is_in_the_table():
    ufuncs = {name: one for name, one in vars(np).items() if isinstance(one, np.ufunc) and name in np.__all__}
    elementwise = {name for name, one in ufuncs.items() if one.nout == 1 and one.signature is None}
    need_integers = {"left_shift", "bitwise_left_shift", "bitwise_count"}  # which a term gives them as doubles
    for name in elementwise - need_integers - {"log"}:
        assert functions.FUNCTIONS[functions.SYNONYMS.get(name, name)].compute is ufuncs[name]


COLOURS = list(enum.Enum("Colour", "red green"))


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("x.apply(lambda v: v + 1)", "x.apply(lambda v: v + 1) is Python code"),
        ("log(x.clip(2, 3) + 1)", "x.clip(2, 3) is Python code"),
        ("bs(x.abs(), df=4)", "x.abs() is Python code"),
        ("d.dt.year", "d.dt.year is Python code"),
        ("I(x - np.mean(x))", "np.mean(x) is Python code"),
        ("I([2 * v for v in x])", "[2 * v for v in x] is Python code"),
        ("I(x * np.arange(150))", "np.arange(150) is Python code"),
        ("np.isin(k, k[:2])", "np.isin(k, k[:2]) is Python code"),
        ("C(colour)", "a file cannot hold <Colour."),
    ],
)
def test_any_other_term_is_refused_by_name_before_a_file_is_touched(term, cause, tmp_path):
    fit = fit_formula(["z", f"{term}:f"], FITTED.assign(colour=COLOURS * 75))
    (tmp_path / "fit").write_text("earlier")
    for path in (tmp_path / "fit", tmp_path / "no such folder" / "fit"):
        with pytest.raises(ValueError, match=re.escape(f"The term {term} cannot be saved: {cause}") + ".*as a column"):
            fit.save(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "term", ["abs(" * 60 + "x" + ")" * 60, "np.isin(k, range(9000))", "I(x / 1" + "0" * 99 + " * 1e99)"]
)
def test_a_term_past_the_limits_of_a_file_is_refused_by_name(term, tmp_path):
    with pytest.raises(ValueError, match=rf"^The term {re.escape(term[:6])}.* cannot be saved.*as a column"):
        fit_formula([term], FITTED).save(tmp_path / "no such folder" / "fit")


def calls(names, *arguments):
    return st.builds(lambda name, *parts: f"{name}({', '.join(parts)})", st.sampled_from(names), *arguments)


def infix(symbols, side):
    return st.builds("({} {} {})".format, side, st.sampled_from(symbols), side)


def larger_numbers(number):
    constant = st.sampled_from(["2", "0.5", "-3", "np.e", "True", "2**40"])
    comparison = infix(["<", "<=", ">", ">=", "==", "!="], number) | st.sampled_from(["(g == 'b')", "(o < 'high')"])
    condition = comparison | infix(["&", "|"], comparison) | comparison.map("(!{})".format)
    return st.one_of(
        infix(["+", "-", "*", "/", "//", "%", "^"], number),
        st.builds("({} {} {})".format, number, st.sampled_from(["+", "*", "/", "%", "**"]), constant),
        number.map("(-{})".format),
        condition,
        calls(["log", "abs", "sqrt", "center", "scale", *(f"np.{one}" for one in functions.OF_ONE_ARGUMENT)], number),
        calls([f"np.{name}" for name in functions.OF_TWO_ARGUMENTS], number, number | constant),
        calls(["np.where"], condition, number, number | constant),
    )


NUMBERS = st.recursive(
    st.sampled_from(["x", "z", "k", "f", "Q('7')", "np.nan_to_num(m)"]), larger_numbers, max_leaves=4
)
SPLINE_OPTIONS = st.builds(
    "df={}, extrapolation='{}'".format, st.integers(3, 5), st.sampled_from(["raise", "extend", "clip", "zero", "na"])
)
LEVELLED = st.sampled_from(["g", "h", "o", "k", "f", "np.digitize(x, [2, 3])", *(f"{name}_" for name in LEVELS)])
FACTORS = st.one_of(
    NUMBERS.map("I({})".format),
    calls(["bs", "cr", "cc"], NUMBERS, SPLINE_OPTIONS),
    calls(["poly"], NUMBERS, st.sampled_from(["1", "2", "2, raw=True"])),
    calls(["C"], LEVELLED, st.sampled_from(["None", "Sum", "Helmert", "Diff"])),
    calls(["hashed"], LEVELLED, st.just("3")),
)
TERMS = st.lists(FACTORS, min_size=1, max_size=2, unique=True).map(":".join)


@examples(150)
@given(st.lists(TERMS, min_size=1, max_size=3), st.sampled_from(["0", "1"]))
def test_a_random_formula_predicts_as_before(tmp_path_factory, terms, intercept):
    try:
        fit = fit_formula([intercept, *terms], FITTED)
    except (ValueError, fl.InferenceError):
        assume(False)  # such as the log of a negative number; Hypothesis then draws another in its place
    loaded = saved_and_loaded(fit, tmp_path_factory.getbasetemp())
    assert_array_equal(loaded.predict(FITTED), fit.predict(FITTED))
    assert_array_equal(outcome(loaded, NEW), outcome(fit, NEW))


def loaded_from(fields, folder):
    """Load a file with sound checksums and JSON that holds these fields, whatever they are."""
    archive.save(folder / "changed", "regression", fields, reader=lambda record: None)
    return fl.load(folder / "changed")


def places(tree, path=()):
    """The path to every field and every entry of a list."""
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def field_at(tree, path):
    return functools.reduce(operator.getitem, path, tree)


@functools.cache
def valid_fields(kind):
    """The fields of a fit with rows for it, and the paths of its regression's fields by their last two names."""
    if kind == "formula":
        short_terms = [term for term in EVERY_TERM if len(term) < 200]
        fit, rows = fit_formula(short_terms, FITTED), NEW[:5]
    else:
        X = FITTED[["x", 7, "z", "k"]]
        options = {"family": fl.families.Robit(4), "offset": "z", "trials": "k", "method": "laplace", "rng": 0}
        fit, rows = fl.glm(X, FITTED.f, **options), X[:5]
    fields, groups = fit._to_record(), {}
    for path in places(fields["regression"], ("regression",)):
        groups.setdefault(tuple(key for key in path if isinstance(key, str))[-2:], []).append(path)
    return fields, rows, list(groups.values())


ODD_VALUES = [None, True, False, 0, 1, -1, 2, 8192, 10**9, 2**70, 0.5, 1e308, np.inf, np.nan, [], {}]
ODD_VALUES += ["", "x", "g", "**", "%", "eval", "__class__", "power", "lag", "hash", "text", "dates", "levels", "ns"]
ARRAY_CHANGES = [np.negative, np.flip, np.transpose, np.ravel, np.zeros_like, lambda a: a[1:], lambda a: a[..., :0]]
ARRAY_CHANGES += [lambda a: a * 1e-320, lambda a: a / np.abs(a).max() * 1e308, lambda a: a * np.nan]


def mutate(fields, groups, data):
    """Delete a field, or replace it by an odd value, a changed array or a field from elsewhere."""
    *parents, key = data.draw(st.sampled_from(groups).flatmap(st.sampled_from))
    owner = field_at(fields, parents)
    change = data.draw(st.sampled_from(["delete", "odd", "similar", "elsewhere"]))
    if change == "delete":
        del owner[key]
    elif change == "odd":
        owner[key] = data.draw(st.sampled_from(ODD_VALUES))
    elif isinstance(owner[key], np.ndarray):
        owner[key] = data.draw(st.sampled_from(ARRAY_CHANGES))(owner[key])
    else:
        group = next(one for one in groups if (*parents, key) in one)
        source = data.draw(st.sampled_from(group if change == "similar" else data.draw(st.sampled_from(groups))))
        owner[key] = copy.deepcopy(field_at(fields, source))


@pytest.mark.parametrize("kind", ["formula", "frame"])
def test_a_changed_field_gives_a_clear_error_or_a_working_fit(kind, tmp_path):
    valid, rows, groups = valid_fields(kind)
    endings = []

    @examples(250 if kind == "formula" else 100)
    @given(st.data())
    def check(data):
        fields = copy.deepcopy(valid)
        mutate(fields, groups, data)
        try:
            loaded = loaded_from(fields, tmp_path)
        except ValueError as error:
            endings.append("refused")
            message = str(error)
        else:
            loaded.save(tmp_path / "again")
            predictions = outcome(loaded, rows)
            if not isinstance(predictions, str):
                assert np.isfinite(predictions).all()
                assert loaded.sample_predictive(rows, 2, rng=0).shape == (2, len(rows))
                endings.append("worked")
                return
            message = predictions
        assert re.search(r"is damaged: |term |column|level|`|undefined|X has|offset|trials", message)

    check()
    assert min(endings.count("refused"), endings.count("worked")) > len(endings) / 20


def column(name):
    return {"node": "column", "name": name}


def constant(value):
    return {"node": "constant", "type": "plain", "value": value}


def infixed(symbol, *operands):
    return {"node": "operator", "symbol": symbol, "operands": list(operands)}


def function(name, **arguments):
    return {"node": "function", "name": name, "arguments": arguments}


def powers(degree):
    return {"node": "transform", "name": "powers", "degree": degree, "argument": column("x")}


def nested(depth):
    return infixed("-", nested(depth - 1)) if depth else column("x")


MIXED = function("where", condition=column("f"), x=constant(10**18), y=column("g"))
# fmt: off
COSTLY_OR_FORBIDDEN = [
    (function("eval", x=constant("1")), "must be one of the functions"),
    (function("load", file=constant("fit")), "must be one of the functions"),
    (function("__getattribute__", x=column("x")), "must be one of the functions"),
    ({"node": "attribute", "owner": column("x"), "name": "T"}, "must be one of column, constant"),
    (column("__class__"), "reads a column that is not listed"),
    (nested(nodes.MAX_DEPTH), "nested more than"),
    (infixed("+", *[column("x")] * nodes.MAX_SIZE), "more than 8192 nodes"),
    (infixed("+", column("g"), constant("a" * 10**6)), "more than 8192 nodes"),
    (infixed("+", *[powers(5000)] * 2), "more than 8192 nodes"),
    (powers(5000), "more columns than its factor has"),
    (infixed("+", powers(1), function("where", condition=column("f"), x=column("x"), y=constant(0))), "a matrix with"),
    (function("hypot", x1=powers(1), x2=column("x")), "a matrix with"),
    (infixed("+", column("x"), infixed("**", constant(9), infixed("**", constant(9), constant(9)))), "infinite"),
    (function("power", x1=column("k"), x2=constant(10**18)), "infinite"),
    (infixed("*", column("g"), constant(10**10)), "arithmetic on text"),
    (infixed("%", constant("%9999999999d"), column("k")), "arithmetic on text"),
    (function("remainder", x1=constant("%9999999999d"), x2=column("k")), "arithmetic on text"),
    (infixed("*", {"node": "constant", "type": "bytes", "value": "00"}, constant(10**10)), "arithmetic on objects"),
    (infixed("**", MIXED, MIXED), "arithmetic on objects"),
    (function("round", a=column("x"), decimals=constant(2**31 - 1)), "number of decimals"),
    (function("round", a=column("x"), decimals=column("k")), "must be constant"),
]
# fmt: on


@pytest.mark.memory
@pytest.mark.parametrize(("expression", "message"), COSTLY_OR_FORBIDDEN, ids=[one for _, one in COSTLY_OR_FORBIDDEN])
def test_a_tree_that_would_run_code_or_exhaust_the_machine_is_refused(expression, message, tmp_path):
    fields = fit_formula(["I(x + k + f + (g == 'a'))"], FITTED)._to_record()
    fields["regression"]["predictors"]["factors"][0]["expression"] = expression
    rows = pd.concat([NEW[list("xkfg")]] * 100)  # a square of this many would take 200 MB
    start = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            loaded_from(fields, tmp_path).predict(rows)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 5


def test_loading_and_predicting_parse_and_evaluate_nothing(tmp_path, monkeypatch):
    fit = fit_formula(EVERY_TERM, FITTED)
    expected = saved_and_loaded(fit, tmp_path).predict(NEW)  # which also finishes every lazy import
    fields = fit._to_record()
    fields["regression"]["predictors"]["formula"] = "y ~ I(1 / 0)"
    for factor in fields["regression"]["predictors"]["factors"]:
        factor["name"] += ".no_such_method()"
    with monkeypatch.context() as patch:
        for module, name in ((builtins, "eval"), (builtins, "exec"), (builtins, "compile"), (ast, "parse")):
            patch.delattr(module, name)
        predictions = loaded_from(fields, tmp_path).predict(NEW)
    assert_array_equal(predictions, expected)
