"""A table with a few sentences, as plain text and as HTML."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Columns: TypeAlias = Mapping[str, tuple[Iterable[float | str], str]]  # each heading's values, and their format


class Summary(str):
    """Text that shows as itself at a prompt, without quotes, and as a table in a notebook."""

    _html: str

    @classmethod
    def of(cls, labels: Sequence[str], columns: Columns, notes: Sequence[str] = (), title: str = "") -> "Summary":
        cells = [[heading, *(format(value, spec) for value in values)] for heading, (values, spec) in columns.items()]
        cells.insert(0, ["", *labels])
        summary = cls("\n".join([*[title] * bool(title), _text(cells), *notes]))
        summary._html = _html(cells, notes, title)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class Summarised(ABC):
    """A result that shows as its summary."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _text(columns: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in zip(*columns, strict=True)
    )


def _html(columns: list[list[str]], notes: Sequence[str], title: str) -> str:
    """The classes keep a notebook from typesetting names that hold dollar signs."""
    heading, *rows = zip(*([html.escape(cell) for cell in column] for column in columns), strict=True)
    body = "".join(f"<tr><th>{label}</th><td>{'</td><td>'.join(cells)}</td></tr>" for label, *cells in rows)
    caption = f"<caption>{html.escape(title)}</caption>" * bool(title)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table>{caption}'
        f"<thead><tr><th>{'</th><th>'.join(heading)}</th></tr></thead><tbody>{body}</tbody></table>"
        f"{''.join(f'<p>{html.escape(note)}</p>' for note in notes)}</div>"
    )
