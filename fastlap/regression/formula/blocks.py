"""Chooses the full or the reduced coding of each factor in each term, so that no term repeats another's columns."""

import functools
import itertools
from typing import TypeAlias

from fastlap._util.checks import MAX_DIM
from fastlap.regression.formula.errors import too_wide
from fastlap.regression.formula.terms import FORMULAS_CACHED

# A product of factors by name. True marks those that are reduced, that is, coded without the constant that they span.
Block: TypeAlias = dict[str, bool]


@functools.lru_cache(maxsize=FORMULAS_CACHED)
def blocks_of(terms: tuple[tuple[str, ...], ...], reducible: frozenset[str]) -> list[list[Block]]:
    """For each term, the products of full and reduced factors that span what the terms of lower order do not.

    The full coding of a `reducible` factor spans its reduced coding and a constant. So a term spans one piece for each
    subset of such factors, and keeps the pieces that no earlier term has. This is patsy's rule, taken in R's order: by
    degree. The result is shared between calls, so it must not be changed.
    """
    spanned: set[frozenset[str]] = set()
    blocks: list[list[Block]] = [[] for _ in terms]
    for position in sorted(range(len(terms)), key=lambda i: len(terms[i])):
        for piece in _pieces(terms[position], reducible):
            if frozenset(piece) not in spanned:
                spanned.add(frozenset(piece))
                _merge(blocks[position], piece)
    return blocks


def _pieces(term: tuple[str, ...], reducible: frozenset[str]) -> list[Block]:
    """The products in which each reducible factor is either reduced or absent, the smallest first."""
    optional = [name for name in term if name in reducible]
    if 2 ** len(optional) > MAX_DIM:
        raise too_wide(":".join(term), 2 ** len(optional))
    pieces = []
    for size in range(len(optional) + 1):
        for reduced in itertools.combinations(optional, size):
            pieces.append({name: name in reduced for name in term if name in reduced or name not in reducible})
    return pieces


def _merge(blocks: list[Block], block: Block) -> None:
    """Append the block. If it is another times a reduced factor, the two together are that times the full factor."""
    for other in blocks:
        extra = block.items() - other.items()
        if len(block) != len(other) + 1 or len(extra) != 1:
            continue
        name, is_reduced = extra.pop()
        if is_reduced:
            blocks.remove(other)
            _merge(blocks, block | {name: False})
            return
    blocks.append(block)
