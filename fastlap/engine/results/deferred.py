"""A log evidence that is computed when it is first needed, since that takes further work on the model."""

from collections.abc import Callable
from typing import Any, Self

from fastlap._util.record import Fields, Record
from fastlap.engine.results import records
from fastlap.errors import InferenceError


class DeferredEvidence:
    """Its `source` is the function that computes it, or the outcome: a number, the text of a refusal, or None.

    Saving and pickling compute it too, as a copy has no model to compute it from.
    """

    def __init__(self, source: Callable[[], float] | float | str | None = None) -> None:
        self._source = source

    def value(self) -> float | None:
        outcome = self._outcome()
        if isinstance(outcome, str):
            raise InferenceError(outcome)
        return outcome

    def to_record(self) -> Fields:
        outcome = self._outcome()
        return {"log_evidence_refusal" if isinstance(outcome, str) else "log_evidence": outcome}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        is_refused = "log_evidence_refusal" in record
        return cls(record.text("log_evidence_refusal") if is_refused else records.read_log_evidence(record))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeferredEvidence, (self._outcome(),)

    def _outcome(self) -> float | str | None:
        source = self._source
        if not callable(source):
            return source
        try:
            outcome: float | str = source()
        except InferenceError as refusal:
            outcome = str(refusal)
        self._source = outcome
        return outcome
