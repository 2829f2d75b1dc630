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
R_PACKAGES = ("base", "stats", "splines", "survival")  # whose functions mean the same here, with or without the prefix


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
        if text == "::" and tokens[-1].text in R_PACKAGES:
            tokens.pop()
            continue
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


def call_arguments(function: str, tokens: list[Token]) -> list[tuple[str, list[Token]]] | None:
    """Each argument's keyword, which may be empty, and its tokens. None unless they are one call of `function`."""
    inside = tokens[2:-1]
    if [token.text for token in tokens[:2]] != [function, "("] or any(one.depth == tokens[0].depth for one in inside):
        return None
    parts: list[list[Token]] = [[]]
    for token in inside:
        if token.text == "," and token.depth == tokens[0].depth + 1:
            parts.append([])
        else:
            parts[-1].append(token)
    if not all(parts):
        raise FormulaError(f"{source(tokens)} has an empty argument. Name a column there.")
    return [(part[0].text, part[2:]) if part[2:] and part[1].text == "=" else ("", part) for part in parts]


def source(tokens: list[Token]) -> str:
    """The text that these tokens came from, with single spaces."""
    text = tokens[0].text if tokens else ""
    for previous, token in itertools.pairwise(tokens):
        if token.start > previous.start + len(previous.text):
            text += " "
        text += token.text
    return text
