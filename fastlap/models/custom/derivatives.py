"""Checks the derivatives that a user wrote against differences."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlap._core.differences import Differenced, QuickGradient
from fastlap._core.foreign import Callback
from fastlap._types import Array

if TYPE_CHECKING:
    from fastlap.models.custom.model import Custom


def check_derivatives(model: "Custom", functions: dict[int, Callable[[Array], Any]], start: Array) -> None:
    """At the start and at a point beside it, since a start is often where a wrong term happens to vanish."""
    if len(functions) == 1:
        return
    values = model.on_unconstrained_scale(Callback(model.dim, functions[0]))
    differences = Differenced(values, model.rounding)
    # Where there is no gradient to go with a Hessian, differences of logp stand in for it.
    gradient = functions.get(1) or (lambda x: Differenced(Callback(model.dim, functions[0]), model.rounding)(x, 1)[1])
    given = model.on_unconstrained_scale(
        Callback(model.dim, functions[0], gradient, *[functions[2]] if 2 in functions else [])
    )
    tolerance = max(1e-3, 10 * model.rounding ** (1 / 3))
    scales = np.minimum(differences.scales(start), 1 + np.abs(start))
    for point in (start, start + 0.3 * scales * np.sin(1 + np.arange(model.dim))):
        value, *derivatives = given(point, given.order)
        if not np.isfinite(value):
            continue
        scales = differences.scales(point)
        if 1 in functions:
            # Two step sizes, as a kink near the point spoils the longer one.
            estimates = differences(point, 1)[1], QuickGradient(values, model.rounding, scales)(point, 1)[1]
            errors = np.min(np.abs(np.array(estimates) - derivatives[0]), axis=0) * scales
            _refuse(
                model,
                "grad",
                point,
                errors / (0.01 + np.abs(estimates[0]) * scales) > tolerance * 10,
                derivatives[0],
                estimates[0],
            )
        if 2 in functions:
            slopes = model.on_unconstrained_scale(Callback(model.dim, functions[0], gradient))
            estimate, sizes = Differenced(slopes, model.rounding)(point, 2)[2], np.outer(scales, scales)
            errors = np.abs(estimate - derivatives[1]) * sizes / (1 + np.abs(estimate) * sizes)
            _refuse(model, "hess", point, errors > tolerance, derivatives[1], estimate)


def _refuse(model: "Custom", name: str, point: Array, wrong: Any, given: Array, estimate: Array) -> None:
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        where = " and ".join(f"coordinate {i} ({model.names[i]})" for i in index)
        scale = ", on the unconstrained scale" if np.isin(index, model.bounds.bounded).any() else ""
        raise ValueError(
            f"{name} is wrong in {where} at v = {model.bounds.constrain(point.copy())}: it gives {given[index]:.6g} "
            f"where differences give {estimate[index]:.6g}{scale}. Correct it, or leave {name} out."
        )
