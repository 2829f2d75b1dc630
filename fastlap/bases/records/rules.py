"""The quadrature rule that normalises a density, in a saved file."""

import functools
import math

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._util.record import Fields, Record
from fastlap.bases.base import Basis
from fastlap.bases.rules import (
    CHECK_FACTOR,
    MAX_GRID_NODES,
    MAX_NODES,
    MIDPOINTS_PER_PANEL,
    MidpointRule,
    Nodes,
    PanelRule,
    ProductRule,
    Rule,
)

# The weights along an axis sum to one within this. It is far above their rounding, and far below any error that shows.
WEIGHT_SUM_ERROR = 1e-9
# A grid can pass the limit on refinement, as each axis of a spline is rounded up to whole intervals.
MAX_SAVED_GRID_NODES = 2 * MAX_GRID_NODES


def rule_to_record(rule: Rule) -> Fields:
    if isinstance(rule, ProductRule):
        return {"kind": "grid", "axes": _grid_to_record(rule), "finer_axes": _grid_to_record(rule.finer())}
    if rule.equally_spaced:
        return {"kind": "midpoint", "nodes": rule.size}
    return {"kind": "gauss_panels", "nodes_per_panel": BLOCK, "breaks": rule.as_panels().breaks}


def rule_from_record(record: Record, basis: Basis) -> Rule:
    """A rule that suits this basis, and is no larger than a fit's can be."""
    columns = basis.axis.dimensions
    kind = record.choice("kind", ["grid"] if columns > 1 else ["midpoint", "gauss_panels"])
    if kind == "grid":
        factors = _grid_from_record(record, "axes", columns)
        return ProductRule(factors, functools.partial(ProductRule, _grid_from_record(record, "finer_axes", columns)))
    if kind == "midpoint":
        nodes = record.integer("nodes", MIDPOINTS_PER_PANEL, MAX_NODES // CHECK_FACTOR)
        record.require(nodes.bit_count() == 1, "nodes", f"must be a power of two, not {nodes}")
        return MidpointRule(nodes)
    record.integer("nodes_per_panel", BLOCK, BLOCK)
    breaks = record.array("breaks", (None,))
    record.require(1 < len(breaks) <= MAX_NODES // BLOCK + 1, "breaks", f"must give 1 to {MAX_NODES // BLOCK} panels")
    record.require(
        breaks[0] == 0 and breaks[-1] == 1 and np.all(np.diff(breaks) > 0), "breaks", "must ascend from 0 to 1"
    )
    return PanelRule(breaks)


def _grid_to_record(rule: Rule) -> list[Fields]:
    return [{"nodes": nodes, "weights": weights} for nodes, weights in rule.factors]


def _grid_from_record(record: Record, name: str, columns: int) -> list[Nodes]:
    factors = []
    for axis in record.records(name, columns):
        nodes = axis.array("nodes", (None,))
        axis.require(np.all((nodes > 0) & (nodes < 1)), "nodes", "must lie between 0 and 1")
        weights = axis.array("weights", nodes.shape)
        is_law = np.all(weights > 0) and abs(weights.sum() - 1) <= WEIGHT_SUM_ERROR
        axis.require(is_law, "weights", "must be above zero, and sum to one")
        factors.append((nodes, weights))
    size = math.prod(len(nodes) for nodes, _ in factors)
    record.require(size <= MAX_SAVED_GRID_NODES, name, f"may make a grid of {MAX_SAVED_GRID_NODES} nodes, not {size}")
    return factors
