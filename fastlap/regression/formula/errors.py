"""The errors of a formula, and what to write in place of R's functions and operators."""

import difflib
from collections.abc import Collection

import numpy as np

from fastlap._util.checks import MAX_DIM

VALUES_SHOWN = 8  # columns or levels; about as many as keep a message to two lines
TYPO_LIKENESS = 0.8  # of a function's name to a known one. difflib's own 0.6 takes logit for log

SPELLINGS = {
    ("factor", "as.factor", "ordered", "as.ordered", "as.character"): "Write C(g).",
    ("relevel",): "Write C(g, Treatment('b')) to make 'b' the reference level.",
    ("ns", "rcs"): "For a natural cubic spline, write cr(x, df=4, constraints='center').",
    ("s", "te", "ti", "lo"): "For a spline of fixed size, write cr(x, df=4, constraints='center') or bs(x, df=4).",
    ("cbind",): "It can only be the whole response, as in cbind(successes, failures) ~ x.",
    ("trials",): "Pass that as the argument trials= instead.",
    ("weights",): "Pass that as the argument weights= instead.",
    ("offset",): "Pass that as the argument offset= instead.",
    ("Surv",): "The response must be one numeric column.",
    ("ifelse", "if_else"): "Write np.where(condition, a, b).",
    ("pmax",): "Write np.maximum(a, b).",
    ("pmin",): "Write np.minimum(a, b).",
    ("cut", "pd.cut", "findInterval"): "Write C(np.digitize(x, [10, 20], right=True)), with your own breaks.",
    ("pd.qcut", "ntile"): "Write C(np.digitize(x, [10, 20], right=True)), with the quantiles as numbers.",
    ("as.numeric", "as.double", "as.integer"): "Write x.astype(float) or x.astype(int).",
    ("is.na",): "Write x.isna().",
    ("interaction",): "Write a:b.",
    ("mean", "sd", "var"): "Write center(x) or scale(x), which remember the fit's mean and sd.",
    ("ceiling",): "Write np.ceil(x).",
    ("ln",): "Write log(x).",
    ("T", "F"): "For R's constant, write True or False.",
}
OPERATORS = {
    "%%": "Write % for the remainder, as in I(k % 2).",
    "%/%": "Write // for whole division, as in I(k // 10).",
    "Boundary.knots": "Give lower_bound= and upper_bound=.",
    "::": "Name the function alone, without its package.",
    "$": "Name the column alone, without its frame.",
}


class FormulaError(ValueError):
    """An error whose message states the cause, unlike those that NumPy and pandas raise inside a term."""


def listed(values: Collection[object]) -> str:
    """The first few values, for a message."""
    shown = ", ".join(map(repr, list(values)[:VALUES_SHOWN]))
    return shown if len(values) <= VALUES_SHOWN else f"{shown} and {len(values) - VALUES_SHOWN} more"


def unseen_level(name: str, level: object, levels: Collection[object]) -> FormulaError:
    return FormulaError(
        f"{name} has the level {level!r}, which the fit did not see; it knows {listed(levels)}. "
        "Drop or recode those rows."
    )


def too_wide(name: str, columns: int) -> FormulaError:
    return FormulaError(
        f"The term {name} has at least {columns} columns, past the limit of {MAX_DIM}. Merge its levels."
    )


def unknown_column(name: str, columns: Collection[str]) -> FormulaError:
    by_lower_case = {column.lower(): column for column in columns}
    if name in ("T", "F", "pi"):
        remedy = _spelling(name)
    elif close := difflib.get_close_matches(name.lower(), by_lower_case, 1):
        remedy = f"Did you mean `{by_lower_case[close[0]]}`?"
    else:
        remedy = f"It has {listed(columns)}. A formula does not see your variables, so add any as a column."
    return FormulaError(f"The frame has no column `{name}`. {remedy}")


def unknown_function(name: str, known: Collection[str] = ()) -> FormulaError:
    return FormulaError(f"{name}() is not a function that formulas have here. {_spelling(name, known)}")


def _spelling(name: str, known: Collection[str] = ()) -> str:
    """A sentence on what to write in place of an unknown name."""
    for names, spelling in SPELLINGS.items():
        if name in names:
            return spelling
    bare = name.removeprefix("numpy.").removeprefix("math.")
    if bare in np.__all__:
        return f"Write np.{bare}."
    if close := difflib.get_close_matches(name, known, 1, TYPO_LIKENESS):
        return f"Did you mean {close[0]}()?"
    return "Use NumPy's functions, as np.sqrt(x), or compute the term as a column."
