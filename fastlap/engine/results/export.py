"""Draws in ArviZ's containers: an InferenceData before its version 1, and a DataTree since."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlap._util.types import Array, Indices


class Observed(NamedTuple):
    """The `values` of the variable `name` at these `rows`, and their log-likelihoods, of shape (draws, rows)."""

    name: str
    rows: Indices
    values: Array
    log_likelihoods: Array


def to_arviz(
    values: Array, names: list[str], statistics: Mapping[str, NDArray[Any]], observed: Observed | None, **attrs: str
) -> Any:
    """One variable holds every coordinate, since NetCDF would refuse many of their names as those of variables."""
    import arviz
    import xarray

    chains, draws, _ = values.shape
    dims, coords = ("chain", "draw"), {"chain": np.arange(chains), "draw": np.arange(draws)}
    attrs["inference_library"] = "fastlap"
    posterior = {"parameter": ((*dims, "name"), values.copy())}
    groups = {"posterior": xarray.Dataset(posterior, coords | {"name": np.array(names, object)}, attrs)}
    if statistics:
        groups["sample_stats"] = xarray.Dataset({name: (dims, one.copy()) for name, one in statistics.items()}, coords)
    if observed:
        by_draw, rows = observed.log_likelihoods.reshape(chains, draws, -1), {"row": observed.rows}
        groups["log_likelihood"] = xarray.Dataset({observed.name: ((*dims, "row"), by_draw)}, coords | rows)
        data = ("row", "column")[: observed.values.ndim], observed.values.copy()
        groups["observed_data"] = xarray.Dataset({observed.name: data}, rows)
    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(groups)
