"""What weights mean: counts of rows, or the inverse chances with which a survey sampled them."""

import math
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from scipy.linalg import norm

from fastlap._util import checks
from fastlap._util.types import Array, Indices

WeightKind: TypeAlias = Literal["counts", "sampling"]

# Fractional weights pass for counts while their mean is within this factor of 1. It lets through shares of a row, as
# in a mixture's responsibilities, and stops weights that sum to 1 or to the size of a population.
COUNT_MEAN_FACTOR = 2.5
WHOLE_WITHIN = 1e-6  # a count that was computed, as by share * total, is this near a whole number


class WeightSums(NamedTuple):
    """A summary of the positive weights. Those of the parts of a data set can be `merged`."""

    rows: int = 0
    total: float = 0.0
    norm: float = 0.0  # the root of the sum of squares, which unlike that sum cannot overflow
    fractional: bool = False

    @classmethod
    def of(cls, weights: Array) -> Self:
        """From weights that are finite and not negative."""
        fractional = bool(np.any(np.abs(weights - np.rint(weights)) > WHOLE_WITHIN * np.minimum(weights, 1)))
        with np.errstate(over="ignore"):
            total = float(weights.sum())
        return cls(int(np.count_nonzero(weights)), total, float(norm(weights, check_finite=False)), fractional)

    def merged(self, other: "WeightSums") -> "WeightSums":
        return WeightSums(
            self.rows + other.rows,
            self.total + other.total,
            math.hypot(self.norm, other.norm),
            self.fractional or other.fractional,
        )

    @property
    def effective_rows(self) -> float:
        """Kish's (sum w)^2 / sum w^2: how many equally weighted rows would give as precise a mean."""
        return (self.total / self.norm) ** 2


def require_weight_kind(weight_kind: object, weighted: bool) -> None:
    """Check the argument itself, before any data are read."""
    if weight_kind is None:
        return
    checks.choice("weight_kind", weight_kind, ["counts", "sampling"])
    if weight_kind == "sampling" and not weighted:
        raise ValueError("weight_kind='sampling' is given without weights. Pass weights=, or leave weight_kind out.")


def refuse_unless_counts(sums: WeightSums) -> None:
    """For weights of no stated kind, which are read as counts unless they are plainly something else."""
    mean = sums.total / max(sums.rows, 1)
    if sums.fractional and not 1 / COUNT_MEAN_FACTOR <= mean <= COUNT_MEAN_FACTOR:
        raise ValueError(
            f"weights are fractional and have a mean of {mean:.3g}, so as counts they would turn {sums.rows} rows into "
            f"{sums.total:.3g} observations. Pass weight_kind='sampling' for survey, inverse-probability or other "
            "relative weights, or weight_kind='counts' if they do count observations."
        )


def copies_of(weights: Array, weight_kind: WeightKind | None) -> Array:
    """How many observations each row stands for in cross-validation: its count rounded up, or one if it was sampled."""
    present = np.sign(weights)
    return present if weight_kind == "sampling" else np.maximum(np.ceil(weights - WHOLE_WITHIN), present)


def split_into_copies(weights: Array, copies: Array) -> tuple[Indices, Array]:
    """The row and the weight of each observation. All have weight 1 but a row's last, which has what is left."""
    counts, present = copies.astype(np.intp), copies > 0
    rows = np.repeat(np.arange(len(counts)), counts)
    shares = np.ones(len(rows))
    shares[counts.cumsum()[present] - 1] = (weights - (copies - 1))[present]
    return rows, shares
