"""What a result remembers of its sample: only how large it was, and how it was weighted."""

from typing import NamedTuple, Self

from fastlap._util.record import Fields, Record
from fastlap._util.weights import WeightKind
from fastlap.densities.data.observations import Sample

MAX_ROWS = 2**63 - 1  # the longest that an array can be


class SampleSize(NamedTuple):
    """`n` observations by their weights, which for sampling weights is the effective number, in this many `rows`."""

    n: float
    weight_kind: WeightKind | None
    rows: int

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls(sample.total, sample.weighting.kind, sample.weighting.rows)

    def __str__(self) -> str:
        if self.weight_kind == "sampling":
            return f"{self.rows} rows with sampling weights, worth {self.n:.0f} observations"
        return f"{self.n:.10g} observations"

    def to_record(self) -> Fields:
        return {"observations": self.n, "weight_kind": self.weight_kind, "rows": self.rows}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        kinds: dict[str, WeightKind] = {"counts": "counts", "sampling": "sampling"}
        kind = kinds[record.choice("weight_kind", kinds)] if "weight_kind" in record else None
        return cls(record.positive("observations"), kind, record.integer("rows", 0, MAX_ROWS))
