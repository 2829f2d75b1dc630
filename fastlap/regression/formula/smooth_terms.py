"""Parses the smooths of a formula, in mgcv's notation: s(x), s(x, by=g), s(x, z) and s(x, period=24)."""

import ast
import math
from typing import Any, NamedTuple

from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.expressions import Expression, parse_expression
from fastlap.regression.formula.tokens import Token, source

SMOOTHS = ("s", "te")
PLAIN_BASES, CYCLIC_BASES = ("cr", "tp", "ps", "bs"), ("cc", "cp")  # mgcv's names. All of a kind give the same here
FEWEST_KNOTS, MOST_KNOTS = 4, 512


class SmoothTerm(NamedTuple):
    """`by` has one expression or none. A cyclic smooth that has no `period` takes the range of its data for one."""

    name: str
    arguments: tuple[Expression, ...]
    by: tuple[Expression, ...]
    knots: int | None
    is_cyclic: bool
    period: float | None

    def straight_terms(self) -> list[tuple[Expression, ...]]:
        """The ordinary terms for the shapes that have no curvature, and so no penalty."""
        lines: list[tuple[Expression, ...]] = [] if self.is_cyclic else [(argument,) for argument in self.arguments]
        if len(lines) == 2:
            lines.append(self.arguments)
        return [self.by, *(line + self.by for line in lines)] if self.by else list(lines)


def parse_smooth(
    written: str, function: str, arguments: list[tuple[str, list[Token]]], columns: tuple[str, ...]
) -> SmoothTerm:
    options = {keyword: tokens for keyword, tokens in arguments if keyword}
    variables = tuple(parse_expression(tokens, columns) for keyword, tokens in arguments if not keyword)
    if not 0 < len(set(variables)) == len(variables) <= 2:
        raise FormulaError(f"{written} must have one variable, or two different ones for a surface.")
    if unknown := sorted(options.keys() - {"by", "k", "bs", "period"}):
        raise FormulaError(f"{written} has the unknown option {unknown[0]}. A smooth takes by, k, bs and period.")
    by = (parse_expression(options["by"], columns),) if "by" in options else ()
    knots, basis, period = (_constant(written, options.get(name)) for name in ("k", "bs", "period"))

    if basis == "re":
        raise FormulaError(f"For the random effect {written}, write (1 | {variables[-1].name}).")
    if basis in ("fs", "sz") and len(variables) == 2:
        x, group = (variable.name for variable in variables)
        raise FormulaError(f"For the curve in each group of {written}, write s({x}, by=factor({group})).")
    if basis not in (None, *PLAIN_BASES, *CYCLIC_BASES):
        raise FormulaError(f"{written} has the unknown bs={basis!r}. Leave it out, or give 'cc' for a cyclic smooth.")
    if knots is not None and knots not in range(FEWEST_KNOTS, MOST_KNOTS + 1):
        raise FormulaError(f"k must be a whole number from {FEWEST_KNOTS} to {MOST_KNOTS}, in {written}.")
    if period is not None and not (isinstance(period, int | float) and 0 < period < math.inf):
        raise FormulaError(f"period must be a positive number, in {written}.")
    is_cyclic = period is not None or basis in CYCLIC_BASES
    if is_cyclic and len(variables) > 1:
        raise FormulaError(f"{written} is a surface, which cannot be cyclic. Give the cyclic variable its own s().")
    inside = [variable.name for variable in variables] + [f"by={one.name}" for one in by]
    return SmoothTerm(f"{function}({', '.join(inside)})", variables, by, knots and int(knots), is_cyclic, period)


def _constant(written: str, tokens: list[Token] | None) -> Any:
    if tokens is None:
        return None
    try:
        return ast.literal_eval(source(tokens))
    except (ValueError, SyntaxError):
        raise FormulaError(f"{source(tokens)} must be a plain number or quoted text, in {written}.") from None
