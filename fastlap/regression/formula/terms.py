"""Parses a formula to its response and its terms, by Wilkinson and Rogers's operators as R has them.

From the loosest to the tightest: + and -, then * and /, then %in%, then :, then ^ or **.
"""

import ast
import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from fastlap._util.checks import MAX_DIM
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.expressions import Expression, column_expression, parse_expression
from fastlap.regression.formula.operators import COMPARISONS
from fastlap.regression.formula.smooth_terms import SMOOTHS, SmoothTerm, parse_smooth
from fastlap.regression.formula.tokens import Token, call_arguments, source, tokenize

Term: TypeAlias = tuple[Expression, ...]  # a product of factors; the intercept has none
INTERCEPT: Term = ()
BARS = ("|", "||")
END = Token("end", "", 0, 0)
FORMULAS_CACHED = 64  # many small fits share a few formulas, so the value is not critical


class Response(NamedTuple):
    """The left side: one column, or the two arguments of cbind() or Surv()."""

    parts: tuple[Expression, ...]
    function: str = ""
    censored_side: int = 1  # of Surv(), as `censored` codes it


class GroupTerm(NamedTuple):
    """(terms | grouping), or with || if the effects are not `correlated`."""

    terms: tuple[Term, ...]
    grouping: Term
    correlated: bool


class Formula(NamedTuple):
    response: Response
    terms: tuple[Term, ...]  # as written, but with the intercept first. They include the straight part of each smooth
    offsets: tuple[Expression, ...]
    groups: tuple[GroupTerm, ...]
    smooths: tuple[SmoothTerm, ...]

    def expressions(self) -> list[Expression]:
        """All that it computes, without repeats."""
        of_groups = [term for group in self.groups for term in (*group.terms, group.grouping)]
        of_smooths = [term for smooth in self.smooths for term in (smooth.arguments, smooth.by)]
        terms = (*self.terms, *of_groups, *of_smooths)
        return list(dict.fromkeys(itertools.chain(self.response.parts, *terms, self.offsets)))


class _Sum(NamedTuple):
    """What a part of the right side stands for. A 0 or a - 1 in it drops the intercept."""

    terms: list[Term]
    drops_intercept: bool = False


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term) or "Intercept"


@functools.lru_cache(maxsize=FORMULAS_CACHED)
def parse_formula(text: str, columns: tuple[str, ...], reserved: tuple[str, ...], intercept: bool) -> Formula:
    """`reserved` are columns with another use, such as the offset, which "." leaves out."""
    tokens = tokenize(text)
    tildes = [i for i, token in enumerate(tokens) if token.text == "~" and not token.depth]
    if len(tildes) != 1 or not 0 < tildes[0] < len(tokens) - 1:
        raise FormulaError(f"The formula must have the form 'y ~ a + b', not {text!r}.")
    try:
        response = _left(tokens[: tildes[0]], columns)
        not_in_dot = {*reserved, *(column for part in response.parts for column in part.columns.values())}
        parser = _Parser(tokens[tildes[0] + 1 :], columns, not_in_dot)
        right = parser.parse()
    except FormulaError:
        _refuse_unquoted(text, columns)
        raise
    if both := [part.name for part in response.parts if (part,) in right.terms]:
        raise FormulaError(f"The response {both[0]} is also a predictor in {text!r}. Remove it from the right.")
    offsets, groups, smooths = (
        dict.fromkeys(parser.offsets),
        dict.fromkeys(parser.groups),
        dict.fromkeys(parser.smooths),
    )
    return Formula(response, _intercept_first(right, intercept), tuple(offsets), tuple(groups), tuple(smooths))


@functools.lru_cache(maxsize=FORMULAS_CACHED)
def is_mixed(text: str) -> bool:
    """Whether a formula has random effects or smooths."""
    return any(
        (token.text in BARS and token.depth == 1 and _is_bracketed_term(tokens, i))
        or (token.text in SMOOTHS and not token.depth and i + 1 < len(tokens) and tokens[i + 1].text == "(")
        for tokens in [tokenize(text)]
        for i, token in enumerate(tokens)
    )


def _is_bracketed_term(tokens: list[Token], inside: int) -> bool:
    """Whether the outermost bracket around this token is a plain one, and not that of a call such as I(a | b)."""
    opening = max(i for i in range(inside) if not tokens[i].depth)
    return tokens[opening].text == "(" and (not opening or tokens[opening - 1].kind == "symbol")


def _intercept_first(side: _Sum, intercept: bool) -> tuple[Term, ...]:
    first = [INTERCEPT] if intercept and not side.drops_intercept else []
    return (*first, *(term for term in side.terms if term != INTERCEPT))


def _left(tokens: list[Token], columns: tuple[str, ...]) -> Response:
    if arguments := call_arguments("cbind", tokens):
        if len(arguments) != 2:
            raise FormulaError(f"cbind() takes successes and failures, as in cbind(s, n - s), not {source(tokens)}.")
        # R lets each column have any name, as in cbind(dead = s, alive = n - s).
        return Response(tuple(parse_expression(part, columns) for _, part in arguments), "cbind")
    if arguments := call_arguments("Surv", tokens):
        return _survival(arguments, source(tokens), columns)
    return Response((_response(tokens, columns),))


def _survival(arguments: list[tuple[str, list[Token]]], written: str, columns: tuple[str, ...]) -> Response:
    """R's Surv(time, event, type), for right or left censoring. Without an event every time is exact."""
    given = {keyword: part for keyword, part in arguments if keyword}
    unnamed = [part for keyword, part in arguments if not keyword]
    given |= zip([name for name in ("time", "event") if name not in given], unnamed, strict=False)
    is_understood = len(given) == len(arguments) and "time" in given and given.keys() <= {"time", "event", "type"}
    side = source(given["type"]).strip("'\"") if "type" in given else "right"
    if not is_understood or side not in ("right", "left"):
        raise FormulaError(
            f"{written} is not of the form Surv(time, event) or Surv(time, event, type='left'). "
            "Late entry and interval censoring are not supported."
        )
    parts = tuple(parse_expression(given[name], columns) for name in ("time", "event") if name in given)
    return Response(parts, "Surv" if len(parts) == 2 else "", 1 if side == "right" else -1)


def _response(tokens: list[Token], columns: tuple[str, ...]) -> Expression:
    """As in R, the left side is arithmetic. A sum is refused, since statsmodels reads it as two responses."""
    braced = tokens[0].text == "{" and all(token.depth for token in tokens[1:-1]) and tokens[-1].text == "}"
    response = parse_expression(tokens[1:-1] if braced else tokens, columns)
    if not braced and isinstance(response.tree, ast.BinOp) and isinstance(response.tree.op, ast.Add):
        raise FormulaError(
            f"The response must be one numeric column, not {source(tokens)}. Write I({source(tokens)}) for the sum, "
            "or cbind(successes, failures) for a binary family."
        )
    return response


def _refuse_unquoted(text: str, columns: tuple[str, ...]) -> None:
    """A column such as `body mass`, written without its backticks, is the likely cause of an error in parsing."""
    for column in columns:
        is_odd = re.search(r"[^\w.]", column) and re.search(r"\w", column)
        if is_odd and re.search(rf"(?<![\w`'\"]){re.escape(column)}(?![\w`'\"])", text):
            raise FormulaError(f"The name {column!r} is not one word, so write it in backticks: `{column}`.") from None


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """The terms without repeats, where a:a is a and b:a is a:b."""
    found: dict[frozenset[Expression], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(found) > MAX_DIM:
            raise FormulaError(f"The formula has too many terms, past the limit of {MAX_DIM}. Cross fewer variables.")
    return list(found.values())


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(a + b for a, b in itertools.product(left, right))


def _all_factors(terms: list[Term]) -> Term:
    """The product of them all. As in R, (a + b) / c nests c in a:b."""
    return tuple(itertools.chain(*terms))


class _Parser:
    """Recursive descent, with a method for each level of precedence."""

    def __init__(self, tokens: list[Token], columns: tuple[str, ...], not_in_dot: set[str]) -> None:
        self.tokens = [*tokens, END]
        self.columns = columns
        self.not_in_dot = not_in_dot
        self.position = 0
        self.has_dot = False
        self.offsets: list[Expression] = []
        self.groups: list[GroupTerm] = []
        self.smooths: list[SmoothTerm] = []

    def parse(self) -> _Sum:
        result = self._sum()
        self._expect("")
        return result

    def _take(self, *symbols: str) -> str:
        """Step past the next token and give its text, if it is one of these symbols. Otherwise give empty text."""
        if (text := self.tokens[self.position].text) not in symbols:
            return ""
        self.position += 1
        return text

    def _since(self, start: int) -> str:
        """The text from the token at `start` to the last one taken."""
        return source(self.tokens[start : self.position])

    def _expect(self, closing: str) -> None:
        if self.tokens[self.position].text != closing:
            raise self._unexpected()
        self.position += 1

    def _unexpected(self) -> FormulaError:
        token = self.tokens[self.position]
        whole = source(self.tokens[:-1])
        if token is END:
            return FormulaError(f"The formula ends where a term should follow, after {whole!r}.")
        if token.text in BARS:
            return FormulaError(
                f"| is out of place in {whole!r}, and formulas in parts are not supported. Put a random effect in "
                "brackets, as in y ~ x + (1 | g), or write I(a | b) for a logical or."
            )
        if token.kind == "symbol" and token.text not in "+-*/:^(){}":
            return FormulaError(
                f"{token.text} is no operator between terms, in {whole!r}. Join terms with +, and put arithmetic and "
                "comparisons inside I(), as in I(x > 0)."
            )
        return FormulaError(f"{token.text} is out of place in {whole!r}. Join terms with +, * or :.")

    def _sum(self) -> _Sum:
        terms: list[Term] = []
        drops_intercept = False
        begin = self.position
        while self.position == begin or self.tokens[self.position].text in ("+", "-"):
            removes = False
            while sign := self._take("+", "-"):
                if sign == "-":
                    removes = not removes
            start = self.position
            part = self._product()
            if part.drops_intercept or INTERCEPT in part.terms:
                drops_intercept = part.drops_intercept != removes  # + 0 and - 1 drop it, and + 1 and - 0 restore it
            if removes:
                terms = self._without(terms, part.terms, self._since(start))
            else:
                terms += part.terms
        return _Sum(_distinct(terms), drops_intercept)

    def _without(self, terms: list[Term], removed: list[Term], written: str) -> list[Term]:
        unwanted = set(map(frozenset, removed))
        rest = [term for term in terms if frozenset(term) not in unwanted]
        left_out_already = self.has_dot and all(term_name(term) in self.not_in_dot for term in removed)
        if len(rest) == len(terms) and any(removed) and not left_out_already:
            raise FormulaError(
                f"- {written} removes nothing, since no such term comes before it. "
                f"To subtract, put the arithmetic inside I(), as in I(a - {written})."
            )
        return rest

    def _product(self) -> _Sum:
        start = self.position
        result = self._nesting()
        while operator := self._take("*", "/"):
            left, right = self._operands(result, self._nesting(), start)
            if operator == "*":
                result = _Sum(_distinct([*left, *right, *_products(left, right)]))
            else:
                result = _Sum(_distinct([*left, *_products([_all_factors(left)], right)]))
        return result

    def _nesting(self) -> _Sum:
        start = self.position
        result = self._interaction()
        while self._take("%in%"):
            inner, outer = self._operands(result, self._interaction(), start)
            result = _Sum(_products([_all_factors(outer)], inner))
        return result

    def _interaction(self) -> _Sum:
        start = self.position
        result = self._power()
        while self._take(":"):
            result = _Sum(_products(*self._operands(result, self._power(), start)))
        return result

    def _operands(self, left: _Sum, right: _Sum, start: int) -> tuple[list[Term], list[Term]]:
        """The terms on each side of an interaction, unless it looks like arithmetic that needed I()."""
        written = self._since(start)
        if any(side.drops_intercept or side.terms == [INTERCEPT] for side in (left, right)):
            raise FormulaError(
                f"{written} has a number inside an interaction. Write I({written}) for arithmetic, "
                "or end the formula with - 1 to drop the intercept."
            )
        if left.terms == right.terms and len(left.terms) == 1 and not self.has_dot:
            name = term_name(left.terms[0])
            raise FormulaError(f"{written} crosses a term with itself, which gives only {name}. Write I({name}**2).")
        return left.terms, right.terms

    def _power(self) -> _Sum:
        start = self.position
        base = self._atom()
        if not self._take("^", "**"):
            return base
        is_dot = any(token.text == "." for token in self.tokens[start : self.position])
        order = self.tokens[self.position].text
        if not order:
            raise self._unexpected()
        self.position += 1
        written = self._since(start)
        if not (order.isdecimal() and int(order)):
            raise FormulaError(f"Outside I(), a power must be 1, 2, 3 and so on. For arithmetic, write I(x**{order}).")
        crossed = [term for term in base.terms if term != INTERCEPT]
        if base.drops_intercept or (len(crossed) < 2 and not is_dot):
            raise FormulaError(f"Outside I(), {written} crosses terms and is no power. Write I({written}).")
        terms = base.terms
        for _ in range(min(int(order), len(terms)) - 1):
            terms = _distinct([*terms, *_products(terms, base.terms)])
        return _Sum(terms)

    def _atom(self) -> _Sum:
        start = self.position
        token = self.tokens[start]
        if token.text == "(" and not self._symbols_inside().isdisjoint(BARS):
            self._skip_brackets()
            self._add_groups(start)
            return _Sum([])
        # R takes a comparison such as (x > 0) as a term, with no need of I().
        if token.text == "(" and not self._symbols_inside().isdisjoint(COMPARISONS):
            self._skip_brackets()
            return _Sum([(parse_expression(self.tokens[start : self.position], self.columns),)])
        if self._take("("):
            result = self._sum()
            self._expect(")")
            return result
        if self._take("."):
            self.has_dot = True
            return _Sum([(column_expression(name),) for name in self.columns if name not in self.not_in_dot])
        if self._take("0", "1"):
            return _Sum([], drops_intercept=True) if token.text == "0" else _Sum([INTERCEPT])
        if token.kind in ("number", "text"):
            raise FormulaError(
                f"{token.text} is not a term, in {source(self.tokens[:-1])!r}. Put arithmetic inside I(), "
                "as in I(2 * x), and a column's name in backticks."
            )
        if token.text == "{":
            self._skip_brackets()
            return _Sum([(parse_expression(self.tokens[start + 1 : self.position - 1], self.columns),)])
        if token.kind not in ("name", "quoted"):
            raise self._unexpected()
        self.position += 1
        self._skip_calls_and_attributes()
        tokens = self.tokens[start : self.position]
        if call_arguments("c", tokens):
            raise FormulaError(f"c() makes a list, which is no term. For categories, write C{source(tokens[1:])}.")
        if arguments := call_arguments("offset", tokens):
            self._add_offset(start, arguments)
            return _Sum([])
        if token.text in SMOOTHS and (arguments := call_arguments(token.text, tokens)):
            self._require_own_term(start, "For a curve in each level of g, write s(x, by=g).")
            self.smooths.append(parse_smooth(source(tokens), token.text, arguments, self.columns))
            return _Sum(self.smooths[-1].straight_terms())
        return _Sum([(parse_expression(tokens, self.columns),)])

    def _symbols_inside(self) -> set[str]:
        """The tokens that the next bracket holds, outside any further brackets."""
        depth = self.tokens[self.position].depth + 1
        inside = itertools.takewhile(lambda token: token.depth >= depth, self.tokens[self.position + 1 :])
        return {token.text for token in inside if token.depth == depth}

    def _is_own_term(self, start: int) -> bool:
        """Whether the tokens since `start` are added to the formula, and are crossed with nothing."""
        before = [token.text for token in self.tokens[:start]]
        is_added = not before or (before[-1] == "+" and before[-2:] != ["-", "+"])
        return is_added and self.tokens[self.position].text in ("+", "-", "") and not self.tokens[start].depth

    def _require_own_term(self, start: int, remedy: str) -> None:
        if not self._is_own_term(start):
            raise FormulaError(f"{self._since(start)} must be added as a term of its own. {remedy}")

    def _add_groups(self, start: int) -> None:
        self._require_own_term(start, "Put any interaction inside it, as in (x | a:b).")
        inside, written = self.tokens[start + 1 : self.position - 1], self._since(start)
        bar, *others = [i for i, token in enumerate(inside) if token.text in BARS and token.depth == 1]
        if others or not 0 < bar < len(inside) - 1:
            raise FormulaError(f"{written} must have terms, one bar and then the groups, as in (1 + x | g).")
        left, right = (
            _Parser(side, self.columns, self.not_in_dot).parse() for side in (inside[:bar], inside[bar + 1 :])
        )
        if not (terms := _intercept_first(left, intercept=True)):
            raise FormulaError(f"{written} has no effect. Write 1 for an intercept, or 0 + x for a slope alone.")
        if INTERCEPT in right.terms or right.drops_intercept:
            raise FormulaError(f"{written} must name a column of groups after its bar, as in (1 | g).")
        self.groups += [GroupTerm(terms, grouping, inside[bar].text == "|") for grouping in right.terms]

    def _add_offset(self, start: int, arguments: list[tuple[str, list[Token]]]) -> None:
        """R would add an offset that is subtracted, and drop any term that it is crossed with."""
        if not (self._is_own_term(start) and len(arguments) == 1):
            raise FormulaError(
                f"{self._since(start)} must be added as a term of its own, with one argument. "
                "Put any arithmetic inside it, as in y ~ x + offset(-2 * log(t))."
            )
        self.offsets.append(parse_expression(arguments[0][1], self.columns))

    def _skip_calls_and_attributes(self) -> None:
        """Step past all that follows a name in one factor, as (0, 1).round(2) follows x.clip."""
        while True:
            token = self.tokens[self.position]
            if token.text in ("(", "["):
                self._skip_brackets()
            elif token.kind == "name" and token.text.startswith("."):
                self.position += 1
            else:
                return

    def _skip_brackets(self) -> None:
        depth = self.tokens[self.position].depth
        self.position += 1
        while self.tokens[self.position].depth > depth:
            self.position += 1
        self.position += 1
