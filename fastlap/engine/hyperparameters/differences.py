"""Central differences in a few hyperparameters, and Newton's step from them, for many functions at once."""

import itertools

import numpy as np

from fastlap._util.types import Array


def stencil(count: int) -> Array:
    """The offsets that two derivatives need: the origin, then plus and minus each axis and each sum of two."""
    axes = list(np.eye(count))
    steps = [*axes, *(first + second for first, second in itertools.combinations(axes, 2))]
    return np.array([np.zeros(count), *(side * step for step in steps for side in (1, -1))])


def stencil_gradients(values: Array, count: int) -> Array:
    """Gradients along the last axis, from values on the stencil along the first."""
    above, below = values[1::2], values[2::2]
    return np.moveaxis(above[:count] - below[:count], 0, -1) / 2


def stencil_hessians(values: Array, count: int) -> Array:
    """Hessians along the last two axes, from values on the stencil along the first."""
    second_differences = values[1::2] + values[2::2] - 2 * values[0]
    along_axes, along_sums = second_differences[:count], second_differences[count:]
    hessians = np.zeros((*values.shape[1:], count, count))
    for i in range(count):
        hessians[..., i, i] = along_axes[i]
    for along_sum, (i, j) in zip(along_sums, itertools.combinations(range(count), 2), strict=True):
        hessians[..., i, j] = hessians[..., j, i] = (along_sum - along_axes[i] - along_axes[j]) / 2
    return hessians


def finite_derivatives(values: Array, count: int) -> tuple[Array, Array]:
    """Both, with zero for any entry whose stencil leaves the function's support."""
    gradients, hessians = stencil_gradients(values, count), stencil_hessians(values, count)
    return np.nan_to_num(gradients, posinf=0, neginf=0), np.nan_to_num(hessians, posinf=0, neginf=0)


def clipped_newton_steps(gradients: Array, curvatures: Array, axes: Array, longest: float) -> Array:
    """Newton's step up each quadratic, given its positive `curvatures` along the columns of its `axes`.

    No step is longer than `longest` along any of those axes.
    """
    along_axes = np.einsum("...jk,...j->...k", axes, gradients) / curvatures
    return np.einsum("...jk,...k->...j", axes, np.clip(along_axes, -longest, longest))
