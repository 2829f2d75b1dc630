"""Plain-text tables."""

from collections.abc import Iterable, Mapping, Sequence


class Summary(str):
    """Text that shows as itself at a prompt or in a notebook, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def table(labels: Sequence[str], columns: Mapping[str, tuple[Iterable[float], str]]) -> str:
    """`columns` maps each heading to its values and their format."""
    cells = [[heading, *(format(value, spec) for value in values)] for heading, (values, spec) in columns.items()]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    first = [label.ljust(max(map(len, labels))) for label in ["", *labels]]
    return "\n".join("  ".join(row) for row in zip(first, *aligned, strict=True))
