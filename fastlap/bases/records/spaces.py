"""The map from x to the unit interval or cube, in a saved file."""

import itertools
import math

import numpy as np

from fastlap._util.record import Fields, Record
from fastlap.bases.axes import Axis, FocusedAxis, JoinedAxis, PeriodicAxis, Space, TailedAxis
from fastlap.bases.spaces import UNCHANGED, MixedSpace, ProductSpace
from fastlap.bases.tensor import MAX_FACTORS
from fastlap.bases.warps import Asinh, Linear, Logarithm, Warp

# Each evaluation loops over the pieces of a joined map. This is far more than `density` makes, and still quick.
MAX_PIECES = 256
# A map is tried at this many points when it is read. That proves nothing, but catches fields that overflow together.
TRIAL_POINTS = 5


def space_to_record(space: Space) -> Fields:
    if not isinstance(space, ProductSpace):
        return _axis_to_record(space.axes[0])
    fields: Fields = {"kind": "product", "columns": [_axis_to_record(axis) for axis in space.column_axes]}
    if space.mixed:
        fields["kind"] = "rotated_product"
        fields["warps"] = [_warp_to_record(warp) for warp in space.warps]
        fields["mixing"] = space.mixing
        fields["axes"] = [_axis_to_record(axis) for axis in space.axes]
    return fields


def space_from_record(record: Record) -> Space:
    kind = record.choice("kind", [*_AXIS_KINDS, "product", "rotated_product"])
    if kind in _AXIS_KINDS:
        return _axis_from_record(record)
    columns = [_axis_from_record(column) for column in record.records("columns", most=MAX_FACTORS)]
    count = len(columns)
    record.require(count > 1, "columns", "must have at least two entries")
    if kind == "product":
        return ProductSpace(columns)

    warps = [_warp_from_record(warp) for warp in record.records("warps", count)]
    mixing = record.array("mixing", (count, count))
    invertible = np.isfinite(np.linalg.slogdet(mixing)[1]) and np.isfinite(np.linalg.inv(mixing)).all()
    record.require(invertible, "mixing", "must have an inverse")
    space = MixedSpace(columns, warps, mixing)
    space.axes = [_axis_from_record(axis) for axis in record.records("axes", count)]
    for column, axis in zip(columns, space.axes, strict=True):
        record.require(axis.periodic == column.periodic, "axes", "must be periodic where the columns are")
    record.require(not np.isnan(space.from_unit(space.lattice(TRIAL_POINTS))).any(), "axes", "must map back to x")
    return space


def read_bounds(record: Record, *, finite: bool) -> tuple[float, float]:
    """The fields `low` and `high`."""
    low, high = record.number("low", finite=finite), record.number("high", finite=finite)
    record.require(low < high, "high", f"must be above low, which is {low!r}, and not {high!r}")
    record.require(math.isfinite(high - low) or not finite, "high", "must be a finite distance from low")
    return low, high


_AXIS_KINDS = ["linear", "periodic", "magnified_periodic", "tailed", "joined"]


def _axis_to_record(axis: Axis) -> Fields:
    bounds = {"low": float(axis.low), "high": float(axis.high)}
    match axis:
        case JoinedAxis():
            pieces = [_axis_to_record(piece) for piece in axis.pieces]
            return {"kind": "joined", "pieces": pieces, "lengths": np.asarray(axis.lengths, np.float64)}
        case TailedAxis():
            tails = {"core": np.array(axis.core, np.float64), "tail_widths": np.array(axis.widths, np.float64)}
            return {"kind": "tailed", **bounds, "warp": _warp_to_record(axis.warp), **tails}
        case FocusedAxis():
            return {"kind": "magnified_periodic", **bounds, "centre": axis.centre, "scale": axis.scale}
        case PeriodicAxis():
            return {"kind": "periodic", **bounds}
    return {"kind": "linear", **bounds}


def _axis_from_record(record: Record) -> Axis:
    axis: Axis
    match record.choice("kind", _AXIS_KINDS):
        case "joined":
            axis = _joined_from_record(record)
        case "tailed":
            axis = _tailed_from_record(record)
        case "magnified_periodic":
            axis = FocusedAxis(*read_bounds(record, finite=True), record.number("centre"), record.positive("scale"))
        case "periodic":
            axis = PeriodicAxis(*read_bounds(record, finite=True))
        case _:
            axis = Axis(*read_bounds(record, finite=True))
    x = axis.from_unit(axis.lattice(TRIAL_POINTS))
    sound = not np.isnan(x).any() and np.isfinite(axis.to_unit(x)).all() and not np.isnan(axis.log_slope(x)).any()
    record.require(sound, "kind", "names a map that its other fields leave undefined")
    return axis


def _tailed_from_record(record: Record) -> TailedAxis:
    low, high = read_bounds(record, finite=False)
    warp = _warp_from_record(record.record("warp"))
    if isinstance(warp, Logarithm):
        record.require(warp.bounds[0] <= low and high <= warp.bounds[1], "warp", "must be defined from low to high")
    start, end = record.array("core", (2,)).tolist()
    record.require(low <= start <= end <= high, "core", "must ascend from low to high")
    low_width, high_width = record.array("tail_widths", (2,)).tolist()
    for width, has_tail in ((low_width, low < start), (high_width, end < high)):
        record.require(width > 0 or (width == 0 and not has_tail), "tail_widths", "must be above zero for each tail")
    axis = TailedAxis((low, high), warp, (start, end), (low_width, high_width))
    record.require(np.array_equal(axis.to_unit(np.array([low, high])), [0, 1]), "warp", "must rise from low to high")
    return axis


def _joined_from_record(record: Record) -> JoinedAxis:
    pieces = []
    for piece in record.records("pieces", most=MAX_PIECES):
        piece.choice("kind", ["tailed"])
        pieces.append(_tailed_from_record(piece))
    record.require(len(pieces) > 0, "pieces", "must not be empty")
    meet = all(left.high == right.low for left, right in itertools.pairwise(pieces))
    record.require(meet, "pieces", "must each start where the one before ends")
    lengths = record.array("lengths", (len(pieces),))
    record.require(np.all(lengths > 0) and np.all(lengths / lengths.sum() > 0), "lengths", "must be above zero")
    return JoinedAxis(pieces, lengths)


def _warp_to_record(warp: Warp) -> Fields:
    if warp is UNCHANGED:
        return {"kind": "identity"}
    if isinstance(warp, Logarithm):
        low, high = map(float, warp.bounds)
        return {"kind": "log_distance", "low": low, "high": high, "margins": np.array(warp.margins, np.float64)}
    return {"kind": "asinh" if isinstance(warp, Asinh) else "linear", "centre": warp.centre, "scale": warp.scale}


def _warp_from_record(record: Record) -> Warp:
    match record.choice("kind", ["identity", "linear", "asinh", "log_distance"]):
        case "identity":
            return UNCHANGED
        case "linear":
            return Linear(record.number("centre"), record.positive("scale"))
        case "asinh":
            return Asinh(record.number("centre"), record.positive("scale"))
    low, high = read_bounds(record, finite=False)
    record.require(math.isfinite(low) or math.isfinite(high), "high", "must be finite if low is not")
    low_margin, high_margin = record.array("margins", (2,)).tolist()
    record.require(low_margin >= 0 and high_margin >= 0, "margins", "must not be negative")
    return Logarithm((low, high), (low_margin, high_margin))
