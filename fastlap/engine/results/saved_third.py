"""The third derivative T of a skew correction, in a form whose size depends only on the number of coordinates.

A fit may hold T as a sum over the rows of its data, which a file must not. T is on the whitened scale throughout.
"""

import numpy as np

from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Mask
from fastlap.engine.cumulants.third import SumOfCubes, ThirdDerivative, WholeTensor
from fastlap.engine.model.precision import Precision

# Up to this many coordinates T is saved whole, in at most 2.9 MB. Its size and its cost for a draw go as the cube.
# Files of format version 1 rely on this value, so it must not be lowered.
MAX_TENSOR_DIM = 128

# With more coordinates, T is saved as a short sum of cubes. These values trade its error against its size and time.
MAX_CUBES_PER_COORDINATE = 2  # which makes it at most four times the size of the covariance's root
ROUNDS = 3  # each takes several passes over the fit's rows; the later ones find what the first has missed
POWER_STEPS = 3  # the method converges quadratically, and the projection makes up for a direction that is a little off
NEGLIGIBLE_SKEWNESS = 0.01  # which moves the end of a 95% interval by 0.005 sd
MAX_COSINE = 0.8  # two directions that are closer than this are taken for the same peak
RIDGE = 1e-6  # keeps the projection well posed if two rounds find the same direction


class SavedCubes(SumOfCubes):
    """A sum of cubes that came from a file, and so is short and holds no rows of the data."""


def third_fields(third: ThirdDerivative, precision: Precision) -> Fields:
    """The saved form of T, which `precision` whitens. What was read from a file is written again as it was."""
    if isinstance(third, SavedCubes):
        return {"form": "sum_of_cubes", "terms": third.terms}
    if precision.dim > MAX_TENSOR_DIM:
        return {"form": "sum_of_cubes", "terms": _leading_cubes(third, precision).terms}
    tensor = third.tensor if isinstance(third, WholeTensor) else _entries(third, precision.dim)
    entries = tensor[_descending(precision.dim)]
    if not entries.any():  # as in most large designs, where no row is skewed enough to be kept
        return {"form": "sum_of_cubes", "terms": np.empty((0, precision.dim))}
    return {"form": "tensor", "entries": entries}


def read_third(record: Record, dim: int) -> ThirdDerivative:
    if record.choice("form", ["tensor", "sum_of_cubes"]) == "sum_of_cubes":
        return SavedCubes(record.array("terms", (None, dim)))
    record.require(dim <= MAX_TENSOR_DIM, "form", f"cannot be tensor for more than {MAX_TENSOR_DIM} coordinates")
    entries = record.array("entries", (dim * (dim + 1) * (dim + 2) // 6,))
    tensor = np.zeros((dim, dim, dim))
    for axes in [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]:
        tensor.transpose(axes)[_descending(dim)] = entries
    return WholeTensor(tensor)


def _descending(dim: int) -> Mask:
    """Where i >= j >= k. These entries determine a symmetric tensor."""
    i, j, k = np.ogrid[:dim, :dim, :dim]
    return (i >= j) & (j >= k)


def _entries(third: ThirdDerivative, dim: int) -> Array:
    """T_ijk for i >= j, by polarisation: 2 T[u, v, .] = T[u + v, u + v, .] - T[u, u, .] - T[v, v, .]."""
    axes, tensor = np.eye(dim), np.zeros((dim, dim, dim))
    squares = third.twice(axes)
    for i in range(dim):
        tensor[i, :i] = (third.twice(axes[:i] + axes[i]) - squares[:i] - squares[i]) / 2
        tensor[i, i] = squares[i]
    return tensor


def _leading_cubes(third: ThirdDerivative, precision: Precision) -> SumOfCubes:
    """A short sum of cubes that has T's skewness in the directions where that is largest.

    Each round climbs to directions in which much skewness is still unexplained, and then projects T on the cubes of all
    the directions so far. The first starts from the move of each coordinate alone, as a rare category is skewed that
    way. Later ones start at random.
    """
    dim, rng = precision.dim, np.random.default_rng(0)
    directions, skews = np.empty((0, dim)), np.empty(0)  # the unit vectors u, and T[u, u, u] at each
    cubes = SumOfCubes(directions)
    starts = precision.whiten(np.eye(dim))
    for _ in range(ROUNDS):
        peaks, unexplained = _climb(third, cubes, starts)
        new = _distinct_peaks(peaks, unexplained)[: MAX_CUBES_PER_COORDINATE * dim - len(directions)]
        if not len(new):
            break
        directions = np.vstack([directions, new])
        skews = np.append(skews, np.einsum("ij,ij->i", third.twice(new), new))
        # The inner product of the tensors u^3 and v^3 is (u . v)^3, and that of T and u^3 is T[u, u, u].
        weights = np.linalg.solve((directions @ directions.T) ** 3 + RIDGE * np.eye(len(directions)), skews)
        cubes = SumOfCubes(directions * np.cbrt(weights)[:, None])
        starts = rng.standard_normal((dim, dim))
    return cubes


def _climb(third: ThirdDerivative, explained: SumOfCubes, starts: Array) -> tuple[Array, Array]:
    """The tensor power method on the remainder R: unit rows u near local maxima of R[u, u, u], and its size at each."""
    images = starts
    for _ in range(POWER_STEPS + 1):
        lengths = np.linalg.norm(images, axis=1, keepdims=True)
        units = images / np.where(lengths > 0, lengths, 1)
        images = third.twice(units.astype(np.float32)) - explained.twice(units)
    return units, np.abs(np.einsum("ij,ij->i", images, units))


def _distinct_peaks(peaks: Array, heights: Array) -> Array:
    """Those that are high enough to matter, highest first, less any that nearly repeats a higher one."""
    order = np.argsort(-heights, kind="stable")
    peaks = peaks[order[heights[order] > NEGLIGIBLE_SKEWNESS]]
    cosines = np.abs(peaks @ peaks.T)
    kept: list[int] = []
    for index in range(len(peaks)):
        if np.all(cosines[index, kept] < MAX_COSINE):
            kept.append(index)
    return peaks[kept]
