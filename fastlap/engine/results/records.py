"""The saved fields of the maps and matrices that describe a Gaussian. docs/reference/file_format.md defines them."""

import numpy as np

from fastlap._util.record import Fields, Record
from fastlap._util.types import Mask
from fastlap.engine.model.coordinates import Bounds, Shear, Step
from fastlap.engine.model.precision import DensePrecision, Precision


def precision_fields(precision: Precision) -> Fields:
    """The one form so far is dense by nature: the lower triangle of the covariance's root, row by row."""
    return {"form": "dense", "covariance_root": precision.dense_root()[_lower_triangle(precision.dim)]}


def read_precision(record: Record, dim: int) -> Precision:
    record.choice("form", ["dense"])
    entries = record.array("covariance_root", (dim * (dim + 1) // 2,))
    root = np.zeros((dim, dim))
    root[_lower_triangle(dim)] = entries
    record.require(np.all(np.diagonal(root) > 0), "covariance_root", "must have a positive diagonal")
    return DensePrecision(root)


def _lower_triangle(dim: int) -> Mask:
    return np.tri(dim, dtype=bool)


def shear_fields(shear: Shear) -> list[Fields]:
    return [{"targets": step.targets, "sources": step.sources, "matrix": step.matrix} for step in shear.steps]


def read_shear(record: Record, dim: int) -> Shear:
    """Read the field `shear` of a record."""
    steps = []
    for step in record.records("shear"):
        targets = step.integers("targets", (None,), 0, dim - 1)
        sources = step.integers("sources", (None,), 0, dim - 1)
        step.require(len(np.unique(targets)) == len(targets), "targets", "must be distinct")
        step.require(len(np.unique(sources)) == len(sources), "sources", "must be distinct")
        steps.append(Step(targets, sources, step.array("matrix", (len(targets), len(sources)), order="K")))
    return Shear(tuple(steps))


def bounds_fields(bounds: Bounds) -> Fields | None:
    if not len(bounds.bounded):
        return None
    ends: Fields = {"low": bounds.lows, "high": bounds.highs}
    # Nested, these make a reader that does not know of far bounds refuse the file, where it would misread it.
    return {"about_zero": {**ends, "far": np.flatnonzero(bounds.far)}} if bounds.far.any() else ends


def read_bounds(record: Record, dim: int) -> Bounds:
    """Read the optional field `bounds` of a record."""
    if "bounds" not in record:
        return Bounds.none(dim)
    ends, far = record.record("bounds"), np.zeros(dim, dtype=bool)
    if "about_zero" in ends:
        ends = ends.record("about_zero")
        far[ends.integers("far", (None,), 0, dim - 1)] = True
    lows = ends.array("low", (dim,), finite=False)
    highs = ends.array("high", (dim,), finite=False)
    ends.require(np.all(lows < highs), "low", "must be below high")
    surrounds_zero = (lows < 0) & (highs > 0) & (np.isfinite(lows) | np.isfinite(highs))
    ends.require(np.all(surrounds_zero[far]), "far", "must list coordinates that have bounds around zero")
    return Bounds(lows, highs, far)


def read_log_evidence(record: Record) -> float | None:
    """Read the optional field `log_evidence` of a record."""
    return record.number("log_evidence", finite=False) if "log_evidence" in record else None
