"""Notices columns that were probably not meant as categories, such as numbers that a file's reader left as text."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fastlap.regression.formula.dtypes import kind_of
from fastlap.regression.formula.errors import FormulaError, listed

# With any sign, currency, separators of thousands, exponent or percent sign.
NUMBER_AS_TEXT = re.compile(r"\s*[-+\u2212$€£]*\s*[.,]?\d([.,'\s]?\d)*\.?([eE][-+]?\d+)?\s*[%€]?\s*")
# With the year first or last, and any time of day.
DATE_AS_TEXT = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{2,4})([ T]\d\d?:\d\d.*)?\s*")
MISSING_AS_TEXT = re.compile(r"\W*(na|n/a|nan|null|none|missing|unknown|inf)?\W*", re.IGNORECASE)

TEXTS_EXAMINED = 1000  # distinct values; ample for a majority, and it bounds the time spent on a column of names
STRAYS_SHOWN = 3  # enough to show what kept a column from being read as numbers, in a message of one line


def misread(name: str, values: Any, may_be_levels: bool = True) -> FormulaError | None:
    """The error for values that are neither numbers nor plainly categories, which only C() may take as levels."""
    kind = kind_of(values)
    if kind in ("numbers", "booleans", "categories"):
        return None
    ending = f", or write C({name}) if its values are categories." if may_be_levels else "."
    if kind in ("dates", "durations"):
        span = f"({name} - np.datetime64('2020-01-01'))" if kind == "dates" else name
        return FormulaError(
            f"`{name}` holds {kind}, and terms must be numbers or categories, not {kind}. "
            f"Count days with I({span} / np.timedelta64(1, 'D')){ending}"
        )
    if kind == "text":
        return _misread_text(name, values, ending)
    present = pd.Series(np.ravel(values), dtype=object).dropna()
    types = set(map(type, present))
    if not any(issubclass(one, str) for one in types):
        held = " and ".join(sorted(one.__name__ for one in types))
        return FormulaError(f"`{name}` holds objects of type {held}, not numbers. Convert it to numbers{ending}")
    mixed = FormulaError(f"`{name}` mixes text with other objects. Convert it to one type{ending}")
    return _misread_text(name, present.astype(str), ending) or mixed


def spells_numbers(text: Any) -> bool:
    """Whether most of the distinct values in a column of text are numbers."""
    return _mostly_match(NUMBER_AS_TEXT, _distinct_texts(text))


def _misread_text(name: str, text: Any, ending: str) -> FormulaError | None:
    """The error for text that mostly spells numbers or dates."""
    texts = _distinct_texts(text)
    for pattern, held, cure in ((NUMBER_AS_TEXT, "numbers", "to_numeric"), (DATE_AS_TEXT, "dates", "to_datetime")):
        if _mostly_match(pattern, texts):
            example = next(filter(pattern.fullmatch, texts))
            strays = [one for one in texts if not pattern.fullmatch(one)]
            among = f", with {listed(strays[:STRAYS_SHOWN])} among them" if strays else ""
            return FormulaError(
                f"`{name}` has {held} held as text, such as {example!r}{among}. Convert it with pd.{cure}(){ending}"
            )
    return None


def _distinct_texts(values: Any) -> list[str]:
    distinct = dict.fromkeys(values.tolist()) if len(values) <= TEXTS_EXAMINED else pd.unique(values)[:TEXTS_EXAMINED]
    return [str(value) for value in distinct if isinstance(value, str)]


def _mostly_match(pattern: re.Pattern[str], texts: list[str]) -> bool:
    """Whether more than half match, not counting marks for a missing value."""
    matches = [bool(pattern.fullmatch(text)) for text in texts if not MISSING_AS_TEXT.fullmatch(text)]
    return 2 * sum(matches) > len(matches)
