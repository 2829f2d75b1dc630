"""The random effects of a formula: a grouping's levels, and the columns whose coefficients vary among them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastlap._util.labels import NotStorable, label_to_record, labels_from_record
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Indices
from fastlap.regression.formula.coding import distinct_values, levels_of
from fastlap.regression.formula.column_types import level_codes
from fastlap.regression.formula.dtypes import kind_of
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.factors import Factor
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.nodes import Column, Transformed
from fastlap.regression.formula.predictors import FormulaPredictors
from fastlap.regression.formula.terms import GroupTerm, Term, term_name
from fastlap.regression.formula.transforms import Categories
from fastlap.regression.formula.values import LevelOptions

MAX_EFFECTS = 2_000_000  # in all the groupings together
MAX_SCALES = 64  # sds and correlations


class GroupValues(NamedTuple):
    """Each row's level, and its values of the grouping's columns. Levels that are new follow the fitted ones."""

    codes: Indices
    columns: Array


@dataclass
class Grouping:
    """All the terms that have the same columns after their bars.

    Attributes
    ----------
    variables, labels
        Those columns, and the distinct values of each.
    levels
        For each variable, the position among its labels of each level's value. The levels ascend.
    parts
        The predictors before each bar.
    widths
        The sizes of the runs of columns whose effects are correlated.
    centres
        What is taken from each column. The effects of the centred columns are the ones that are kept.
    """

    name: str
    variables: list[str]
    labels: list[list[Any]]
    levels: Indices
    parts: list[FormulaPredictors]
    widths: list[int]
    centres: Array

    @classmethod
    def of(cls, terms: list[GroupTerm], frame: Frame) -> tuple[Self, GroupValues]:
        name, variables = term_name(terms[0].grouping), _variables(terms[0].grouping, frame)
        labels, positions = [], []
        for variable in variables:
            values = _read(variable, frame)
            distinct = distinct_values(values)
            labels.append(levels_of(variable, distinct, kind_of(values), LevelOptions()))
            positions.append(level_codes(distinct, labels[-1])[0])
        levels, codes = _combinations(positions)
        if levels.shape[1] < 2:
            raise FormulaError(
                f"{name} has only one level, so an effect for it cannot be told from the intercept. Remove the term."
            )
        parts, matrices = zip(*(FormulaPredictors.of_terms(term.terms, frame) for term in terms), strict=True)
        widths = []
        for term, part in zip(terms, parts, strict=True):
            widths += [len(part.names)] if term.correlated else [1] * len(part.names)
        grouping = cls(name, variables, labels, levels, list(parts), widths, np.zeros(sum(widths)))
        if len(set(grouping.effects)) < len(grouping.effects):
            twice = next(effect for effect in grouping.effects if grouping.effects.count(effect) > 1)
            raise FormulaError(
                f"{name} has the effect {twice} twice. (x | {name}) has an intercept of its own, so write that alone, "
                f"or (1 | {name}) + (0 + x | {name}) for effects that are not correlated."
            )
        return grouping, GroupValues(codes, np.hstack(matrices))

    @property
    def effects(self) -> list[str]:
        """The names of each level's effects."""
        return [name for part in self.parts for name in part.names]

    @property
    def count(self) -> int:
        return self.levels.shape[1]

    @property
    def width(self) -> int:
        return len(self.centres)

    def runs(self) -> list[slice]:
        """The columns of each set of correlated effects."""
        ends = np.cumsum(self.widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, self.widths, strict=True)]

    def uncentring(self) -> Array:
        """The matrix that takes a level's effects to those of the columns as they were given."""
        matrix = np.eye(self.width)
        for run in self.runs():
            matrix[run.start, run] -= self.centres[run]
        return matrix

    def level_labels(self) -> list[Any]:
        """Each level's value, or for several variables their values joined by colons."""
        columns = [[labels[i] for i in at] for labels, at in zip(self.labels, self.levels.tolist(), strict=True)]
        return (
            columns[0] if len(columns) == 1 else [":".join(map(str, values)) for values in zip(*columns, strict=True)]
        )

    def values(self, X: Any, frame: Frame, takes_new: bool) -> GroupValues:
        """At the rows X, which the `frame` reads."""
        positions, new_labels = [], []
        for variable, labels in zip(self.variables, self.labels, strict=True):
            if variable not in frame.labels:
                raise FormulaError(
                    f"The new rows lack the column `{variable}`, which names their groups. Add it, or to predict for "
                    "the typical group pass population=True. For a new group, give it a label that the fit did not see "
                    "and pass new_levels='sample'."
                )
            distinct = distinct_values(_read(variable, frame))
            codes, new = level_codes(distinct, labels)
            _refuse_retyped(variable, labels, new)
            new_labels.append([*labels, *new] if new else labels)
            positions.append(level_codes(distinct, new_labels[-1])[0] if new else codes)
        both, codes = _combinations([np.append(seen, at) for seen, at in zip(self.levels, positions, strict=True)])
        is_new = np.ones(both.shape[1], bool)
        is_new[codes[: self.count]] = False
        if is_new.any() and not takes_new:
            level = [labels[i] for labels, i in zip(new_labels, both[:, is_new.argmax()], strict=True)]
            raise FormulaError(
                f"{self.name} has the level {':'.join(map(repr, level))}, which the fit did not see. To predict "
                "there, pass new_levels='sample', which draws its effects from their distribution, or "
                "population=True, which leaves out those of all groups."
            )
        numbers = np.where(is_new, self.count + is_new.cumsum() - 1, (~is_new).cumsum() - 1)
        return GroupValues(numbers[codes[self.count :]], np.hstack([part.dense_matrix(X) for part in self.parts]))

    def to_record(self) -> Fields:
        variables = [
            {"name": name, **_labels_to_record(name, labels)}
            for name, labels in zip(self.variables, self.labels, strict=True)
        ]
        parts = [part.to_record() for part in self.parts]
        arrays = {"levels": self.levels, "widths": np.array(self.widths), "centres": self.centres}
        return {"name": self.name, "variables": variables, "parts": parts, **arrays}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        variables = record.records("variables", most=MAX_SCALES)
        labels = [_labels_from_record(variable) for variable in variables]
        levels = record.integers("levels", (len(labels), None), 0, MAX_EFFECTS)
        is_listed = levels.size > 0 and np.all(levels.max(axis=1) < [len(values) for values in labels])
        record.require(is_listed, "levels", "must give a label of each variable")
        record.require(np.array_equal(_combinations(list(levels))[0], levels), "levels", "must ascend")
        parts = [FormulaPredictors.from_record(part) for part in record.records("parts", most=MAX_SCALES)]
        widths = record.integers("widths", (None,), 1, MAX_SCALES).tolist()
        record.require(
            0 < sum(widths) == sum(len(part.names) for part in parts), "widths", "must add up to the columns"
        )
        names = [variable.text("name") for variable in variables]
        return cls(record.text("name"), names, labels, levels, parts, widths, record.array("centres", (sum(widths),)))


def _variables(grouping: Term, frame: Frame) -> list[str]:
    """The columns after a bar. Whatever their type they are read as levels, so C() or factor() changes nothing."""
    variables = []
    for expression in grouping:
        tree = Factor.of(expression, frame).tree
        if isinstance(tree, Transformed) and expression.name.startswith(("C(", "factor(", "as.factor(")):
            Factor(expression.name, tree, list(expression.columns.values())).evaluate(frame)
            tree = tree.argument if isinstance(tree.transform, Categories) else tree
        if not isinstance(tree, Column):
            raise FormulaError(f"The groups {expression.name} must be a column. Compute them as one, or write a:b.")
        variables.append(tree.name)
    return variables


def _read(variable: str, frame: Frame) -> pd.Series:
    """A column with no label missing."""
    return Factor(variable, Column(variable), [variable]).evaluate(frame).data


def _refuse_retyped(variable: str, labels: list[Any], new: list[Any]) -> None:
    """Refuse a known label that comes as text where the fit had a number, or the reverse. It is no new group."""
    strays = [label for label in new if isinstance(label, str) != isinstance(labels[0], str)]
    if not strays:
        return
    known = {str(label).removesuffix(".0"): label for label in labels}
    for label in strays:
        if (spelling := str(label).removesuffix(".0")) in known:
            raise FormulaError(
                f"{variable} has the level {label!r}, where the fit had {known[spelling]!r}. Give the column the type "
                "that it had in the fit."
            )


def _combinations(positions: list[Indices]) -> tuple[Indices, Indices]:
    """The distinct columns of these rows in ascending order, and the number of each column among them."""
    codes = positions[0]
    if len(positions) == 1:
        is_present = np.bincount(codes) > 0
        return np.flatnonzero(is_present)[None], (is_present.cumsum() - 1)[codes]
    for following in positions[1:]:
        _, firsts, codes = np.unique(codes * (following.max() + 1) + following, return_index=True, return_inverse=True)
    return np.array([values[firsts] for values in positions]), codes


def _labels_to_record(name: str, labels: list[Any]) -> Fields:
    """Whole numbers and text go into arrays, since there may be more of them than the manifest can hold."""
    if all(type(label) is int and abs(label) < 2**63 for label in labels):
        return {"integers": np.array(labels)}
    if all(type(label) is str for label in labels):
        encoded = [label.encode(errors="surrogatepass") for label in labels]
        text = b"".join(encoded)
        words = np.frombuffer(text + bytes(-len(text) % 8), "<i8")
        return {"text": words, "lengths": np.array([len(label) for label in encoded])}
    try:
        return {"labels": [label_to_record(label) for label in labels]}
    except NotStorable as error:
        raise ValueError(
            f"The levels of {name} cannot be saved: {error}. Convert them to text, and fit again."
        ) from None


def _labels_from_record(record: Record) -> list[Any]:
    labels: list[Any]
    if "labels" in record:
        return labels_from_record(record, "labels", MAX_EFFECTS)
    if "integers" in record:
        labels = record.integers("integers", (None,), -(2**63), 2**63 - 1).tolist()
    else:
        text = record.integers("text", (None,), -(2**63), 2**63 - 1).astype("<i8").tobytes()
        ends = record.integers("lengths", (None,), 0, len(text)).cumsum().tolist()
        record.require(max(ends, default=0) <= len(text), "lengths", "must not pass the end of the text")
        try:
            labels = [text[a:b].decode(errors="surrogatepass") for a, b in zip([0, *ends], ends, strict=False)]
        except UnicodeDecodeError:
            raise record.invalid("text", "must be UTF-8") from None
    record.require(len(set(labels)) == len(labels), "name", "must have labels that do not repeat")
    return labels
