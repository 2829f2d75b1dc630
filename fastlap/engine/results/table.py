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
        """A row for each label, with the `title` above the table and the `notes` below it."""
        cells = [["", *labels]]
        for heading, (values, number_format) in columns.items():
            cells.append([heading, *(format(value, number_format) for value in values)])
        lines = [_text(cells), *notes]
        if title:
            lines.insert(0, title)
        summary = cls("\n".join(lines))
        summary._html = _html(cells, notes, title)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class Summarised(ABC):
    """A result that shows as its summary."""

    @abstractmethod
    def summary(self) -> Summary:
        """The table and its notes."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _text(columns: list[list[str]]) -> str:
    """The labels are aligned on the left, and all other columns on the right."""
    label_width, *widths = [max(map(len, column)) for column in columns]
    lines = []
    for label, *cells in zip(*columns, strict=True):
        padded = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([label.ljust(label_width), *padded]))
    return "\n".join(lines)


def _html(columns: list[list[str]], notes: Sequence[str], title: str) -> str:
    """The classes of the div keep a notebook from typesetting names that hold dollar signs."""
    headings, *rows = zip(*columns, strict=True)
    caption = _elements("caption", [title]) if title else ""
    head = f"<thead><tr>{_elements('th', headings)}</tr></thead>"
    body = "".join(f"<tr>{_elements('th', [label])}{_elements('td', cells)}</tr>" for label, *cells in rows)
    table = f"<table>{caption}{head}<tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{_elements("p", notes)}</div>'


def _elements(tag: str, texts: Iterable[str]) -> str:
    """An element for each text, which is escaped."""
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
