"""Rewrites R's %in%, %% and %/% inside a term as Python. They bind tighter than * does, which Python's % does not."""

import itertools
from collections.abc import Iterable

from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.tokens import BRACKETS, Token, source, tokenize

SPELLINGS = {"%in%": "np.isin({}, {})", "%%": "({} % {})", "%/%": "({} // {})"}
LOGICAL_WORDS = ("and", "or", "not")
TIGHTER = ("^", "**", ":")  # R's operators that bind more tightly still, besides a sign


def without_infixes(tokens: list[Token]) -> list[Token]:
    """Each operand must be a name, a constant, a call or a bracket, so that its extent is beyond doubt."""
    while (at := next((i for i, token in enumerate(tokens) if token.text in SPELLINGS), None)) is not None:
        start = at - _operand_length(reversed(tokens[:at]), tokens[at].depth)
        end = at + 1 + _operand_length(tokens[at + 1 :], tokens[at].depth)
        before, after = tokens[:start], tokens[end:]
        has_sign = before and before[-1].text == "-" and not (before[:-1] and _ends_operand(before[-2]))
        is_bound = any(token.text in TIGHTER for token in before[-1:] + after[:1])
        if start == at or end == at + 1 or has_sign or is_bound:
            raise FormulaError(
                f"The operands of {tokens[at].text} are not plain, in {source(tokens)}. Put each in brackets, "
                "as in (k^2) %% 3, and list values as in k %in% c(1, 2, 3)."
            )
        python = SPELLINGS[tokens[at].text].format(source(tokens[start:at]), source(tokens[at + 1 : end]))
        tokens = tokenize(f"{source(before)} {python} {source(after)}")
    return tokens


def _ends_operand(token: Token) -> bool:
    return token.kind != "symbol" or token.text in BRACKETS.values()


def _operand_length(tokens: Iterable[Token], depth: int) -> int:
    """How many of these tokens, which lead away from an operator at this depth, belong to its operand."""

    def belongs(token: Token) -> bool:
        if token.depth != depth:
            return token.depth > depth
        return token.text in "()[]" if token.kind == "symbol" else token.text not in LOGICAL_WORDS

    return len(list(itertools.takewhile(belongs, tokens)))
