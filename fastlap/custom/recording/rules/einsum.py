"""np.einsum, as products of two operands at a time."""

import itertools
import math
import string
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.tape.cells import has_variable
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import broadcast
from fastlap.custom.recording.linear_algebra.products import product
from fastlap.custom.recording.reductions import reduce
from fastlap.custom.recording.rules.products import result_of
from fastlap.custom.recording.traced import cells_of, from_cells, is_boolean, rule

# The indices in the order of their numbers, and those that name the axes of an ellipsis, from its last axis back.
LETTERS = string.ascii_uppercase + string.ascii_lowercase
ELLIPSIS_INDICES = "".join(map(chr, range(256, 320)))


class Operand(NamedTuple):
    """Cells with a different index for each axis."""

    cells: Array
    indices: str

    def arranged(self, *groups: str) -> Array:
        """The cells with one axis for each group of indices."""
        cells = self.cells.transpose([self.indices.index(index) for index in "".join(groups)])
        return cells.reshape([math.prod(self.sizes(group)) for group in groups])

    def sizes(self, indices: str) -> list[int]:
        return [self.cells.shape[self.indices.index(index)] for index in indices]


@rule(np.einsum)
def einsum(*arguments: Any, optimize: Any = False) -> Any:
    """`optimize` changes only the order of the products, which is chosen here in any case."""
    subscripts, arrays = (arguments[0], arguments[1:]) if isinstance(arguments[0], str) else _from_lists(arguments)
    cells = [cells_of(array) for array in arrays]
    terms, output = _parsed(subscripts, cells)
    if len(cells) == 1 and set(terms[0]) == set(output):  # a view, which may be written to
        return from_cells(np.asarray(np.einsum(subscripts, cells[0])), is_boolean(arrays[0]))
    sizes: dict[str, int] = {}
    for array, term in zip(cells, terms, strict=True):
        for index, size in zip(term, array.shape, strict=True):
            sizes[index] = np.broadcast_shapes(sizes.get(index, 1), size)[0]
    operands = [_without_repeats(array, term, sizes) for array, term in zip(cells, terms, strict=True)]
    while len(operands) > 1:
        pair = min(itertools.combinations(range(len(operands)), 2), key=lambda pair: _cost(operands, pair, sizes))
        rest = [operand for place, operand in enumerate(operands) if place not in pair]
        kept = output + "".join(operand.indices for operand in rest)
        operands = [*rest, _contracted(operands[pair[0]], operands[pair[1]], kept)]
    return result_of(_summed(operands[0], output).arranged(*output), *arrays)


def _from_lists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the arrays, for the form in which each array is followed by the numbers of its indices."""

    def spelled(numbers: Any) -> str:
        return "".join("..." if number is ... else LETTERS[number] for number in numbers)

    subscripts = ",".join(map(spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{spelled(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _parsed(subscripts: str, arrays: list[Array]) -> tuple[list[str], str]:
    """The indices of each array and of the output, with each ellipsis spelled out."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, array in zip(inputs.split(","), arrays, strict=True):
        hidden = ELLIPSIS_INDICES[: max(0, array.ndim - len(term) + len("..."))][::-1] if "..." in term else ""
        terms.append(term.replace("...", hidden, 1))
        widest = max(widest, hidden, key=len)
    if not arrow:
        output = "..." + "".join(letter for letter in LETTERS if inputs.count(letter) == 1)
    output, used = output.replace("...", widest, 1), set("".join(terms))
    if not set(widest) <= set(output) <= used <= set(LETTERS + widest) or len(set(output)) < len(output):
        raise ValueError(f"The subscripts {subscripts!r} are not valid for these operands.")
    return terms, output


def _without_repeats(cells: Array, indices: str, sizes: dict[str, int]) -> Operand:
    """Take the diagonal for each repeated index, and drop each axis that is only broadcast."""
    for index in dict.fromkeys(indices):
        while indices.count(index) > 1:
            first, last = indices.index(index), indices.rindex(index)
            if cells.shape[first] != cells.shape[last]:
                raise ValueError(f"The axes of an operand that have the index {index!r} differ in length.")
            cells = cells.diagonal(0, first, last)
            indices = indices[:first] + indices[first + 1 : last] + indices[last + 1 :] + index
    whole = "".join(index for index, size in zip(indices, cells.shape, strict=True) if size == sizes[index])
    return Operand(cells.reshape([sizes[index] for index in whole]), whole)


def _cost(operands: list[Operand], pair: tuple[int, ...], sizes: dict[str, int]) -> int:
    return math.prod(sizes[index] for index in set(operands[pair[0]].indices + operands[pair[1]].indices))


def _summed(operand: Operand, kept: str) -> Operand:
    """Sum over the indices that are not kept."""
    axes = tuple(axis for axis, index in enumerate(operand.indices) if index not in kept)
    if not axes:
        return operand
    cells = reduce("add", operand.cells, axes) if has_variable(operand.cells) else np.asarray(operand.cells.sum(axes))
    return Operand(cells, "".join(index for index in operand.indices if index in kept))


def _contracted(a: Operand, b: Operand, kept: str) -> Operand:
    """The product as one of stacks of matrices, summed over the indices that are not kept."""
    a, b = _summed(a, kept + b.indices), _summed(b, kept + a.indices)
    stack = "".join(index for index in a.indices if index in b.indices and index in kept)
    summed = "".join(index for index in a.indices if index not in kept)
    rows = "".join(index for index in a.indices if index not in b.indices)
    columns = "".join(index for index in b.indices if index not in a.indices)
    left, right = a.arranged(stack, rows, summed), b.arranged(stack, summed, columns)
    if not stack:
        result = product(left[0], right[0])
    elif summed or not (has_variable(left) or has_variable(right)):
        result = product(left, right)
    else:
        result = broadcast("multiply", left, right)
    return Operand(result.reshape(a.sizes(stack + rows) + b.sizes(columns)), stack + rows + columns)
