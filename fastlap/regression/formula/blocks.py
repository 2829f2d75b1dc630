"""Chooses the full or the reduced coding of each factor in each term, so that no term repeats another's columns."""

import itertools
from typing import TypeAlias

from fastlap._util.checks import MAX_DIM
from fastlap.regression.formula.coding import Coding
from fastlap.regression.formula.errors import too_wide

# A product of factors by name. True marks those that are reduced, that is, coded without the constant that they span.
Block: TypeAlias = dict[str, bool]


def blocks_of(terms: list[list[Coding]]) -> list[list[Block]]:
    """For each term, the products of full and reduced factors that span what the terms of lower order do not.

    A full factor spans its reduced coding and a constant. So a term spans one piece for each subset of such factors,
    and keeps the pieces that no earlier term has. This is patsy's rule, taken in R's order: by degree.
    """
    spanned: set[frozenset[str]] = set()
    blocks: list[list[Block]] = [[] for _ in terms]
    for position in sorted(range(len(terms)), key=lambda i: len(terms[i])):
        for piece in _pieces(terms[position]):
            if frozenset(piece) not in spanned:
                spanned.add(frozenset(piece))
                _merge(blocks[position], piece)
    return blocks


def _pieces(term: list[Coding]) -> list[Block]:
    """The products in which each factor that spans a constant is either reduced or absent, the smallest first."""
    reducible = [factor.name for factor in term if factor.spans_constant]
    if 2 ** len(reducible) > MAX_DIM:
        raise too_wide(":".join(factor.name for factor in term), 2 ** len(reducible))
    pieces = []
    for size in range(len(reducible) + 1):
        for reduced in itertools.combinations(reducible, size):
            present = [factor.name for factor in term if factor.name in reduced or not factor.spans_constant]
            pieces.append({name: name in reduced for name in present})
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
