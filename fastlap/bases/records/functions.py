"""The functions of u that make up a basis, in a saved file. The map from x to u is saved apart."""

import numpy as np

from fastlap._util.checks import LARGEST
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.bases.axes import Space
from fastlap.bases.base import MAX_SIZE, Basis
from fastlap.bases.combined import Combined
from fastlap.bases.dense import Dictionary, Legendre
from fastlap.bases.shelved import ShelvedSpline
from fastlap.bases.spaces import ProductSpace
from fastlap.bases.spline import CUBIC, MAX_DEGREE, AdaptedSpline, BSpline, PeriodicSpline
from fastlap.bases.tensor import Tensor
from fastlap.bases.trigonometric import Cosine, Fourier
from fastlap.bases.waves import Waves

# Knots are at least this far apart. B-splines divide by their distances, and a few ulps of u leave room for no node.
LEAST_KNOT_SPACING = 1e-14

_SERIES: dict[str, type[Basis]] = {"cosine": Cosine, "fourier": Fourier, "legendre": Legendre}
_SPLINES = ["uniform_bspline", "bspline", "periodic_bspline", "shelved_bspline"]
# Exactly these classes can be saved. A subclass may compute anything, so its fields would not describe it.
_SAVED_CLASSES = {*_SERIES.values(), BSpline, AdaptedSpline, PeriodicSpline, ShelvedSpline, Combined, Waves, Tensor}


def basis_to_record(basis: Basis) -> Fields:
    """The fields of a basis. A `ValueError` names any part of it that is a user's code."""
    if type(basis) not in _SAVED_CLASSES:
        part = repr(basis) if type(basis) is Dictionary else f"{type(basis).__name__}, a subclass of Basis"
        raise ValueError(
            f"This density cannot be saved, as its basis uses {part}, whose functions are code and not data. "
            "Fit it on Cosine, Fourier, Legendre, BSpline or a Tensor of those, or with no basis given; "
            "or pickle it, which lasts as long as your code and this release do."
        )
    match basis:
        case Tensor():
            return {"kind": "tensor", "factors": [basis_to_record(factor) for factor in basis.factors]}
        case PeriodicSpline():
            return {"kind": "periodic_bspline", "degree": CUBIC, "knots": basis.breaks}
        case Combined():
            return {"kind": "combinations", "of": basis_to_record(basis.inner), "matrix": basis.combinations}
        case ShelvedSpline():
            jump_sds = np.array(basis.jump_sds, np.float64)
            return {"kind": "shelved_bspline", "degree": CUBIC, "knots": basis.breaks, "jump_sds": jump_sds}
        case AdaptedSpline():
            return {"kind": "bspline", "degree": basis.degree, "knots": basis.knots}
        case BSpline():
            return {"kind": "uniform_bspline", "degree": basis.degree, "size": basis.size}
    kind = next(kind for kind, series in _SERIES.items() if type(basis) is series)
    return {"kind": kind, "size": basis.size}


def basis_from_record(record: Record, space: Space) -> Basis:
    """The functions that these fields describe, on this space."""
    kinds = ["tensor"] if isinstance(space, ProductSpace) else [*_SERIES, *_SPLINES]
    if record.choice("kind", [*kinds, "combinations"]) != "combinations":
        return _uncombined_from_record(record, space, kinds)
    inner = _uncombined_from_record(record.record("of"), space, kinds)
    matrix = record.array("matrix", (inner.size, None), order="K")
    record.require(0 < matrix.shape[1] <= inner.size, "matrix", f"must have from 1 to {inner.size} columns")
    record.require(np.abs(matrix).max() <= LARGEST, "matrix", f"must be within {LARGEST:g} in size")
    return Combined(inner, matrix)


def _uncombined_from_record(record: Record, space: Space, kinds: list[str]) -> Basis:
    kind = record.choice("kind", kinds)
    if isinstance(space, ProductSpace):
        factors = record.records("factors", space.dimensions)
        return Tensor(*map(basis_from_record, factors, space.axes)).on(space)
    if kind in _SERIES:
        return _SERIES[kind](record.integer("size", 1, _SERIES[kind].max_size), space)
    if kind == "uniform_bspline":
        degree = record.integer("degree", 0, MAX_DEGREE)
        return BSpline(record.integer("size", max(2, degree + 1), MAX_SIZE), space, degree)
    record.integer("degree", CUBIC, CUBIC)
    if kind == "bspline":
        return AdaptedSpline.on_knots(_read_knots(record, beyond_each_end=CUBIC), space)
    if kind == "shelved_bspline":
        breaks, (low, high) = _read_knots(record, beyond_each_end=0), record.array("jump_sds", (2,)).tolist()
        record.require(min(low, high) >= 0, "jump_sds", "must not be negative")
        record.require(len(breaks) > 1 + (low > 0) + (high > 0), "knots", "must leave an interval that is no shelf")
        return ShelvedSpline(breaks, space, (low, high))
    record.require(space.periodic, "kind", "is periodic_bspline, which needs a periodic map")
    return PeriodicSpline(_read_knots(record, beyond_each_end=0), space)


def _read_knots(record: Record, beyond_each_end: int) -> Array:
    knots = record.array("knots", (None,))
    intervals = len(knots) - 1 - 2 * beyond_each_end
    record.require(1 <= intervals <= MAX_SIZE - CUBIC, "knots", f"must cut [0, 1] into 1 to {MAX_SIZE - CUBIC} parts")
    record.require(np.all(np.diff(knots) >= LEAST_KNOT_SPACING), "knots", "must ascend")
    at_ends = knots[beyond_each_end] == 0 and knots[-1 - beyond_each_end] == 1
    record.require(at_ends, "knots", f"must run from 0 to 1, with {beyond_each_end} more beyond each")
    record.require(np.abs(knots).max() <= 1 + CUBIC, "knots", f"must lie within {CUBIC} of [0, 1]")
    return knots
