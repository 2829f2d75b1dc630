"""Splits the text of a formula into tokens."""

import itertools
import re
from typing import NamedTuple

from fastlap.regression.formula.errors import OPERATORS, FormulaError

PATTERN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
      | (?P<quoted>`[^`]+`)
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
      | (?P<name>[\w.]*\w[\w.]*)
      | (?P<symbol>%in%|%/%|%%|(?<=[A-Za-z])::(?=[A-Za-z])|\*\*|//|&&|\|\||<<|>>|[<>=!]=|\S)""",
    re.VERBOSE,
)
BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    kind: str  # the name of a group of PATTERN
    text: str
    start: int  # its position in the formula
    depth: int  # the number of brackets around it


def tokenize(formula: str) -> list[Token]:
    """Refuses unpaired quotes and brackets, and the operators of R that have no meaning here."""
    tokens: list[Token] = []
    awaited: list[str] = []  # the brackets that are yet to close, the innermost last
    for match in PATTERN.finditer(formula):
        text = match[0]
        if text in ("'", '"', "`"):
            raise FormulaError(f"The quote {text} is never closed in {formula!r}.")
        if text in OPERATORS:
            raise FormulaError(f"R's {text} has no meaning here, in {formula!r}. {OPERATORS[text]}")
        if text in BRACKETS.values() and (not awaited or awaited.pop() != text):
            raise FormulaError(f"The bracket {text} closes nothing in {formula!r}.")
        tokens.append(Token(str(match.lastgroup), text, match.start(), len(awaited)))
        if text in BRACKETS:
            awaited.append(BRACKETS[text])
    if awaited:
        raise FormulaError(f"A closing {awaited[-1]} is missing from {formula!r}.")
    return tokens


def source(tokens: list[Token]) -> str:
    """The text that these tokens came from, with single spaces."""
    text = tokens[0].text if tokens else ""
    for previous, token in itertools.pairwise(tokens):
        if token.start > previous.start + len(previous.text):
            text += " "
        text += token.text
    return text
