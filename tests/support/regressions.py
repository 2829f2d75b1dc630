"""Data for tests of saved regressions, and the formula that has every kind of node, transform and level."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd

import fastlap as fl

UTC_PLUS_NINE = datetime.timezone(datetime.timedelta(hours=9))
# Two values of each type that a level can have.
LEVELS = {
    "text": ["a", "é"],
    "integer": [-3, 7],
    "huge": [10**30, 10**30 + 1],
    "real": [0.1, np.inf],
    "boolean": [False, True],
    "complex": [1j, 2 + 0j],
    "bytes": [b"\x00", b"b"],
    "tuple": [("a", 1), ("a", (2.5, None))],
    "mixed": ["a", 1],
    "decimal": [Decimal("0.1"), Decimal("0.25")],
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "date": [datetime.date(2020, 1, 1), datetime.date(2021, 2, 3)],
    "time": [datetime.time(1, 2), datetime.time(3, 4, 5, 6)],
    "instant": [pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timestamp("2020-01-01 00:00:00.000000002")],
    "zoned": [pd.Timestamp("2020-01-01", tz=UTC_PLUS_NINE), pd.Timestamp("2020-01-02", tz=UTC_PLUS_NINE)],
    "duration": [pd.Timedelta(1, "s"), pd.Timedelta(2, "D")],
    "period": [pd.Period("2020-01", "M"), pd.Period("2020-02", "M")],
    "interval": [pd.Interval(0.0, 1.5), pd.Interval(1.5, 3.0)],
}


def spread(rows, prime):
    """Numbers spread over (0, 1) with no random generator, so that they are the same in every version of NumPy."""
    return (np.arange(1, rows + 1) * np.sqrt(prime)) % 1


def frame(rows):
    """Columns of every type. A shorter frame is the start of a longer one."""

    def pick(values, prime):
        return [values[int(share * len(values))] for share in spread(rows, prime)]

    days = pd.to_timedelta(pick(range(2000), 19), "D")
    columns = {
        "x": 1 + 4 * spread(rows, 2),
        "z": 2 * spread(rows, 3) - 1,
        "k": pick([1, 2, 3, 4], 5),
        "g": pick("abc", 7),
        "h": pd.Categorical(pick("uv", 11)),
        "f": pick([False, True], 13),
        "o": pd.Categorical(pick(["low", "mid", "high"], 17), ["low", "mid", "high"], ordered=True),
        "d": pd.Timestamp("2015-01-01") + days,
        "span": days,
        "m": np.where(spread(rows, 23) < 0.2, np.nan, spread(rows, 29)),
        "y": np.floor(5 * spread(rows, 31)),
        "body mass": spread(rows, 37),
        7: spread(rows, 41),
    }
    primes = [43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89, 97, 101, 103, 107, 109, 113, 127]
    for (name, levels), prime in zip(LEVELS.items(), primes, strict=True):
        columns[f"{name}_"] = pd.Series(pick(levels, prime), dtype=object)
    # In a plain column these would be read as floats and as instants.
    return pd.DataFrame(columns).astype({"decimal_": "category", "date_": "category"})


def _sum_of(template, names):
    """The weights differ, so that two functions cannot be confused."""
    return "I({})".format(" + ".join(f"{j + 1} * {template.format(name)}" for j, name in enumerate(names.split())))


EVERY_TERM = [
    *["x", "g", "f", "h", "o", "x:g", "f:h", "`body mass`", "Q('7')"],
    "I(-x + z * 2 - k / 3 + k // 2 + k % 3 + x ** z + np.pi)",
    "I((x > 2 & z <= 0.5 | !f) + 2 * (k == 1) + 4 * (g != 'a') + 8 * (2 <= x < 3) + 16 * (o >= 'mid'))",
    "I((d - np.datetime64('2015-01-01') + span) / np.timedelta64(1000, 'D') + np.isnat(d))",
    _sum_of(
        "np.{}(z)",
        "absolute arccos arcsin arcsinh arctan arctanh cbrt ceil conjugate cos cosh deg2rad degrees exp exp2 expm1 "
        "fabs floor i0 isfinite isinf isneginf isposinf logical_not negative positive rad2deg radians rint sign "
        "signbit sin sinc sinh spacing square tan tanh trunc",
    ),
    _sum_of("np.{}(x)", "arccosh log log10 log1p log2 reciprocal sqrt"),
    _sum_of(
        "np.{}(x, z + 2)",
        "add arctan2 copysign divide equal float_power floor_divide fmax fmin fmod greater greater_equal heaviside "
        "hypot less less_equal logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum multiply "
        "nextafter not_equal power remainder subtract",
    ),
    _sum_of("np.{}(k + 4, k % 3 + 1)", "bitwise_and bitwise_or bitwise_xor gcd lcm ldexp right_shift"),
    "I(np.invert(k) + log(x, 3) + exp10(z) + round(x, 1) + np.clip(x, 2, None) + np.isclose(x, 3, atol=0.5))",
    "I(np.nan_to_num(m, nan=2) + np.isnan(m) + np.where(f, x, z) + np.select([f, x > 3], [z, k], default=5))",
    "I(np.isin(g, ['a', 'c'], invert=True) + np.digitize(x, [2, 3], right=True) + np.interp(x, [1, 2, 5], [0, 3, 1]))",
    *["center(z)", "scale(log(x))", "standardize(k)", "poly(x, 2)", "poly(z, 2, raw=True)", "hashed(g, 5)"],
    *["bs(x, df=4, lower_bound=0.5, upper_bound=5.5)", "bs(z, knots=[0], degree=1, extrapolation='extend')"],
    *["cr(x, df=3, constraints='center')", "cc(z, df=3)"],
    *["C(k, Sum)", "C(g, Helmert)", "C(g, Diff)", "C(o, Poly)", "C(g, Treatment('b'))", "C(g, [[-1], [0], [2]])"],
    *[f"C({name}_)" for name in LEVELS],
]


def fit_formula(terms, data, **options):
    """A quick fit, whose prior lets the terms be collinear."""
    defaults = {"family": fl.families.Gaussian(1), "prior": fl.priors.Normal(1), "method": "laplace", "rng": 0}
    return fl.glm(f"y ~ {' + '.join(terms)}", data, **defaults | options)


def saved_and_loaded(fit, folder):
    path = folder / "fit.fastlap"
    fit.save(path)
    return fl.load(path)


def lasting_answers(name, fit):
    """What one of the fits in regression/saved says, which but for `predict_by_draws` depends on no generator."""
    answers = {"names": fit.names, "method": fit.method, "check": fit.check}
    numbers = {"mean": fit.mean, "sd": fit.sd, "interval": fit.interval(0.9)}
    new = frame(330)[300:]
    if name in ("arrays", "dispersion", "gamma", "beta", "lognormal", "weibull"):
        numbers["predict"] = fit.predict(new[["x", "z"]].to_numpy(), offset=0.25, level=0.9)
    elif name == "ordinal" or name.startswith("zero_inflated"):
        numbers["predict_by_draws"] = fit.predict(new)
    elif name != "lag":
        if name == "mixed":
            numbers["effects"] = np.vstack([fit.random_effects(grouping) for grouping in ("k", "g:o", "date_")])
        numbers["predict"] = fit.predict(new, level=0.9)
    return answers | {key: np.asarray(value).tolist() for key, value in numbers.items()}
