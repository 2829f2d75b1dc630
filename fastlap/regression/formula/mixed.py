"""The predictors of a formula that has random effects or smooths, beside its ordinary columns."""

import itertools
from typing import Any, NamedTuple, Self

from fastlap._util.record import Fields, Record
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.groups import MAX_SCALES, Grouping, GroupValues
from fastlap.regression.formula.predictors import FormulaPredictors, quietly
from fastlap.regression.formula.smooths import Smooth, SmoothValues, UnfittedSmooth
from fastlap.regression.formula.terms import Formula, GroupTerm


class PenalisedValues(NamedTuple):
    """What each grouping and each smooth reads at some rows. There are no `groups` for the population."""

    groups: list[GroupValues]
    smooths: list[SmoothValues]

    def at(self, rows: Any) -> "PenalisedValues":
        groups = [GroupValues(codes[rows], columns[rows]) for codes, columns in self.groups]
        return PenalisedValues(groups, [SmoothValues(x[rows], by[rows]) for x, by in self.smooths])


class MixedPredictors(FormulaPredictors):
    """Its `matrix` has the ordinary columns alone. The model fits the `smooths`, since it must choose their sizes."""

    groupings: list[Grouping]
    smooths: list[Smooth]
    # These are of the fit's own rows, and are never saved.
    unfitted_smooths: list[UnfittedSmooth]
    fitted_values: PenalisedValues

    def _learn_right_side(self, formula: Formula, frame: Frame) -> Any:
        matrix = self._learn(formula.terms, frame)
        by_grouping: dict[frozenset[Any], list[GroupTerm]] = {}
        for term in formula.groups:
            by_grouping.setdefault(frozenset(term.grouping), []).append(term)
        learnt = [Grouping.of(terms, frame) for terms in by_grouping.values()]
        self.groupings, self.smooths = [grouping for grouping, _ in learnt], []
        self.unfitted_smooths = [UnfittedSmooth.of(term, frame) for term in formula.smooths]
        self.fitted_values = PenalisedValues(
            [values for _, values in learnt], [smooth.values for smooth in self.unfitted_smooths]
        )
        columns = dict.fromkeys(name for one in formula.expressions() for name in one.columns.values())
        of_response = {name for part in formula.response.parts for name in part.columns.values()}
        self.fitted_variables = {
            name: frame[name].array.copy()
            for name in columns
            if name in self.fitted_variables or name not in of_response
        }
        return matrix

    @quietly()
    def penalised_values(self, X: Any, takes_new_levels: bool, population: bool) -> PenalisedValues:
        frame = Frame(X, {})
        groups = [] if population else [one.values(X, frame, takes_new_levels) for one in self.groupings]
        return PenalisedValues(groups, [smooth.values(X) for smooth in self.smooths])

    def _parts(self) -> list[FormulaPredictors]:
        of_smooths = [part for smooth in self.smooths for part in (smooth.arguments, smooth.by) if part]
        return [*itertools.chain(*(grouping.parts for grouping in self.groupings)), *of_smooths]

    def reads(self, column: str) -> bool:
        """Whether any term uses a column, other than for its groups."""
        return any(column in part._columns_read() for part in (self, *self._parts()))

    @quietly()
    def variables_in(self, X: Any) -> dict[str, Any]:
        frame = Frame(X, {})
        names = [name for grouping in self.groupings for name in grouping.variables if name in frame.labels]
        variables = {name: frame[name].array for name in names}
        for part in self._parts():
            variables |= part.variables_in(X)
        return variables | super().variables_in(X)

    def coded_terms(self, variable: str) -> dict[str, list[Any] | None]:
        terms = super().coded_terms(variable)
        for part in self._parts():
            terms |= part.coded_terms(variable)
        return terms

    def to_record(self) -> Fields:
        groupings, smooths = ([one.to_record() for one in ones] for ones in (self.groupings, self.smooths))
        return super().to_record() | {"kind": "mixed_formula", "groupings": groupings, "smooths": smooths}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        loaded = super().from_record(record)
        loaded.groupings = [Grouping.from_record(one) for one in record.records("groupings", most=MAX_SCALES)]
        loaded.smooths = [Smooth.from_record(one) for one in record.records("smooths", most=MAX_SCALES)]
        return loaded
