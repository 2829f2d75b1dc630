"""The errors of a formula, and what to write in place of R's functions and operators."""

import difflib
import re
from collections.abc import Collection

import numpy as np

from fastlap._util.checks import MAX_DIM

VALUES_SHOWN = 8  # columns or levels; about as many as keep a message to two lines
TYPO_LIKENESS = 0.8  # of a function's name to a known one. difflib's own 0.6 takes logit for log

SPELLINGS = {
    ("as.character", "pd.Categorical"): "Write C(g).",
    ("rcs",): "For a natural cubic spline, write ns(x, df=4).",
    ("s", "te", "ti", "lo", "pspline"): "For a spline of fixed size, write ns(x, df=4) or bs(x, df=4).",
    ("cbind",): "It can only be the whole response, as in cbind(successes, failures) ~ x.",
    ("trials",): "Pass that as the argument trials= instead.",
    ("weights",): "Pass that as the argument weights= instead.",
    ("cens",): "Pass that as the argument censored= instead, or write Surv(time, event) ~ x.",
    ("offset",): "It can only be a term of its own, as in y ~ x + offset(log(t)).",
    ("Surv",): "It can only be the whole response, as in Surv(time, event) ~ x.",
    ("strata", "cluster", "frailty"): "Write C(g) for a coefficient for each group, or fit each group alone.",
    ("logit", "qlogis", "special.logit"): "Write log(p / (1 - p)).",
    ("expit", "plogis", "special.expit"): "Write I(1 / (1 + exp(-x))).",
    ("cut", "pd.cut", "findInterval"): "Write C(np.digitize(x, [10, 20], right=True)), with your own breaks.",
    ("pd.qcut", "ntile"): "Write C(np.digitize(x, [10, 20], right=True)), with the quantiles as numbers.",
    ("as.numeric", "as.double", "as.integer"): "Write x.astype(float), or g.cat.codes for a level's position.",
    ("interaction",): "Write a:b.",
    ("mean", "sd", "var"): "Write center(x) or scale(x), which remember the fit's mean and sd.",
    ("ln",): "Write log(x).",
    ("NA",): "A term cannot make missing values. Make them in a column, and pass missing='drop'.",
    ("T", "F"): "For R's constant, write True or False.",
}
OPERATORS = {
    "::": "Name the function alone, without its package.",
    "$": "Name the column alone, without its frame.",
}
# The likely causes of invalid syntax, by the pattern that shows each.
SYNTAX_REMEDIES = {
    r"\[\s*,": "For a matrix's first column, write [:, 0]. scale(x) needs no index.",
    r"\d\s*:\s*\d": "For R's 1:4, write c(1, 2, 3, 4) or range(1, 5).",
    r"^(I|ifelse|np.where)\([^,]*[^=!<>,]=[^=]": "To compare, write ==.",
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


def invalid_expression(text: str) -> FormulaError:
    remedies = (remedy for pattern, remedy in SYNTAX_REMEDIES.items() if re.search(pattern, text))
    remedy = next(remedies, "Inside a term, write Python, as in I(2 * x**2 + 1).")
    return FormulaError(f"{text} is not a valid expression. {remedy}")


def unknown_column(name: str, columns: Collection[str]) -> FormulaError:
    by_lower_case = {column.lower(): column for column in columns}
    if name in ("T", "F", "NA"):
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
    by_lower_case = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, 1, TYPO_LIKENESS):
        return f"Did you mean {by_lower_case[close[0]]}()?"
    return "Use NumPy's functions, as np.sqrt(x), or compute the term as a column."
