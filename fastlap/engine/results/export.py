"""Draws in ArviZ's containers: an InferenceData before its version 1, and a DataTree since."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlap._util.labels import NotStorable, label_to_record, labels_from_record
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Indices
from fastlap.engine.model.parameters import NamedAxes
from fastlap.engine.results.named import parameters, unused_name

PLACEHOLDER = "v[0]"  # the first entry of logp's argument v, in a model whose coordinates were given no names
DRAW_DIMS = ("chain", "draw")
MOST_AXES = 16  # of a parameter
# A variable may not take the name of a dimension. ArviZ stacks draws along "sample" or "__sample__", and its summaries
# lie along the other three.
RESERVED_NAMES = frozenset([*DRAW_DIMS, "sample", "__sample__", "metric", "summary", "hdi"])
# NetCDF refuses a slash or a control character anywhere in a name, punctuation at its start and a space at its end.
REFUSED_BY_NETCDF = re.compile(r"[/\x00-\x1f\x7f]|\A(?=[\x00-\x7f])\W| \Z|\A\Z")


class Observed(NamedTuple):
    """The `values` of the variable `name` at these `rows`, and their log-likelihoods, of shape (draws, rows).

    `replicates` are new values from the first draws of each chain, of shape (chains, draws, rows).
    """

    name: str
    rows: Indices
    values: Array
    log_likelihoods: Array | None
    replicates: Array | None = None


class Labelled(NamedTuple):
    """A further variable of the posterior, whose `values` have shape (chains, draws, labels) along the `dimension`."""

    name: str
    dimension: str
    labels: list[Any]
    values: Array


def to_arviz(
    values: Array,
    names: list[str],
    statistics: Mapping[str, NDArray[Any]],
    observed: Observed | None,
    attributes: Mapping[str, str],
    flat: bool,
    labelled: Sequence[Labelled] = (),
    axes: NamedAxes | None = None,
) -> Any:
    """Export draws of shape (chains, draws, dim), with a variable for each named parameter.

    If `flat`, or if the names are only placeholders, there is instead the one variable `parameter` along `name`.
    """
    import arviz
    import xarray

    chains, draws, _ = values.shape
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    if flat or (names[0] == PLACEHOLDER and not axes):
        variables = {"parameter": ((*DRAW_DIMS, "name"), values.copy())}
        labels: dict[str, Any] = {"name": np.array(names, object)}
    else:
        variables, labels = _named_variables(values, names, axes or {})
    dimensions: dict[str, str] = {}
    for one in labelled:
        name = unused_name(REFUSED_BY_NETCDF.sub("_", one.name), {*RESERVED_NAMES, *variables, *labels})
        if one.dimension not in dimensions:
            taken = {*RESERVED_NAMES, *variables, *labels, name}
            dimensions[one.dimension] = unused_name(REFUSED_BY_NETCDF.sub("_", one.dimension), taken)
        are_plain = set(map(type, one.labels)) in ({int}, {float})
        labels[dimensions[one.dimension]] = np.array(one.labels if are_plain else list(map(str, one.labels)))
        variables[name] = ((*DRAW_DIMS, dimensions[one.dimension]), one.values)
    groups = {"posterior": xarray.Dataset(variables, coords | labels, {**attributes, "inference_library": "fastlap"})}
    if statistics:
        by_name = {name: (DRAW_DIMS, statistic.copy()) for name, statistic in statistics.items()}
        groups["sample_stats"] = xarray.Dataset(by_name, coords)
    if observed:
        rows = {"row": observed.rows}
        if observed.log_likelihoods is not None:
            by_draw = observed.log_likelihoods.reshape(chains, draws, -1)
            groups["log_likelihood"] = xarray.Dataset({observed.name: ((*DRAW_DIMS, "row"), by_draw)}, coords | rows)
        if observed.replicates is not None:
            variable = {observed.name: ((*DRAW_DIMS, "row"), observed.replicates)}
            first_draws = {"draw": np.arange(observed.replicates.shape[1])}
            groups["posterior_predictive"] = xarray.Dataset(variable, coords | first_draws | rows)
        data_dims = ("row",) if observed.values.ndim == 1 else ("row", "column")
        groups["observed_data"] = xarray.Dataset({observed.name: (data_dims, observed.values.copy())}, rows)
    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(groups)


def _named_variables(values: Array, names: list[str], given: NamedAxes) -> tuple[dict[str, Any], dict[str, Any]]:
    """xarray's (dims, draws) for each parameter, and the labels along each dimension of those that are arrays."""
    found = parameters(names)
    taken = {*RESERVED_NAMES, *found}
    variables, axes = {}, {}
    for name, (positions, origin) in found.items():
        label = REFUSED_BY_NETCDF.sub("_", name)
        if label != name or name in RESERVED_NAMES:
            label = unused_name(label, taken)
            taken.add(label)
        dims: list[str] = []
        for axis, length in enumerate(positions.shape):
            if name in given:
                dim, labels = given[name][axis]
                dim = unused_name(dim, {*RESERVED_NAMES, *found, *dims})
                axes[dim] = np.fromiter(labels, object) if isinstance(labels[0], tuple) else labels
            else:
                dim = unused_name(f"{label}_dim_{axis}", taken)
                axes[dim] = origin + np.arange(length)
            taken.add(dim)
            dims.append(dim)
        variables[label] = ((*DRAW_DIMS, *dims), values.take(positions, axis=2))
    return variables, axes


def axes_to_record(axes: NamedAxes) -> list[Fields]:
    try:
        return [
            {"parameter": name, "name": dim, "labels": [label_to_record(label) for label in labels]}
            for name, own in axes.items()
            for dim, labels in own
        ]
    except NotStorable as error:
        raise ValueError(f"The model's coords cannot be saved: {error}. Convert them to text, and fit again.") from None


def axes_from_record(record: Record, names: list[str]) -> NamedAxes:
    axes: NamedAxes = {}
    for axis in record.records("axes", most=MOST_AXES * len(names)):
        labels = labels_from_record(axis, "labels", len(names))
        axes.setdefault(axis.text("parameter"), []).append((axis.text("name"), labels))
    shapes = {name: one.positions.shape for name, one in parameters(names).items()}
    fits = all(shapes.get(name) == tuple(len(labels) for _, labels in own) for name, own in axes.items())
    record.require(fits, "axes", "must have the shapes of their parameters")
    return axes
