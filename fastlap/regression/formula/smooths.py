"""The penalised columns of a smooth: cubic splines whose coefficients are independent normals with one sd.

A curve's log prior is minus its integrated squared second derivative, over twice a variance. Its columns are the
principal shapes of that prior, less their straight parts, which are ordinary terms. They are scaled so that the sd is
the root mean square of the curve under the prior. A surface multiplies the shapes of its two variables, and the
penalty on a product is the sum of its factors'.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastlap._util.checks import MAX_DIM
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.repeats import is_repeat
from fastlap._util.types import Array, Indices
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.predictors import FormulaPredictors
from fastlap.regression.formula.smooth_terms import FEWEST_KNOTS, MOST_KNOTS, SmoothTerm
from fastlap.regression.formula.splines import CubicSplines, curvature_matrices

# For each variable of a curve and of a surface: the knots at first, and how many times as many each growth gives.
FIRST_KNOTS, GROWTH = {1: 12, 2: 7}, {1: 2.0, 2: 1.5}
MOST_SURFACE_KNOTS = 36
SHAPE_QUANTILES = 512  # of a variable, over which its shapes are made orthogonal. It is not critical
# With fewer distinct values, the step from the last round to the first is too large a share of a cycle to leave out.
FEWEST_VALUES_WITHOUT_PERIOD = 100


class SmoothValues(NamedTuple):
    """A smooth's variables at some rows, and what multiplies it: a number, or the indicators of a factor's levels."""

    arguments: Array
    by: Array


class Spread(NamedTuple):
    """A variable's `distinct` values in ascending order, and some of its quantiles. Every size of basis needs them."""

    distinct: Array
    quantiles: Array

    @classmethod
    def of(cls, x: Array, weights: Array, period: float | None) -> Self:
        """With a `period`, the distinct values are those of one cycle."""
        shares = (np.arange(SHAPE_QUANTILES) + 0.5) / SHAPE_QUANTILES
        if is_repeat(weights, 1):
            x = np.sort(x)
            ranks = np.ceil(shares * len(x)).astype(np.intp) - 1
        else:
            order = x.argsort()
            x, totals = x[order], weights[order].cumsum()
            ranks = np.searchsorted(totals, shares * totals[-1])
        ascending = np.sort(x[0] + (x - x[0]) % period) if period else x
        return cls(ascending[np.append(True, np.diff(ascending) > 1e-9 * (ascending[-1] - x[0]))], x[ranks])


@dataclass
class Basis:
    """Column j is scales[j] times the product over the variables k of shape pairs[k, j] of axes[k]."""

    axes: list[CubicSplines]
    pairs: Indices
    scales: Array

    @classmethod
    def of(cls, term: SmoothTerm, spreads: list[Spread], size: float, knots: int) -> Self:
        """It has so many `knots` for each variable, unless the default asks for more than the distinct values.

        `size` is the root mean square of what multiplies it.
        """
        found = [_shapes(term, j, spread, knots) for j, spread in enumerate(spreads)]
        axes, penalties = [axis for axis, _ in found], [penalty for _, penalty in found]
        pairs = np.indices([len(penalty) for penalty in penalties]).reshape(len(axes), -1)
        totals = np.sum([penalty[shapes] for penalty, shapes in zip(penalties, pairs, strict=True)], axis=0)
        # The products of two rough shapes are rougher than either axis can follow, and would only cost time.
        kept = np.flatnonzero((totals > 0) & (totals <= max(penalty[-1] for penalty in penalties)))
        return cls(axes, pairs[:, kept], 1 / np.sqrt(totals[kept] * np.sum(1 / totals[kept])) / size)

    def columns(self, values: SmoothValues) -> Array:
        """Of shape (rows, `width` times the columns of `by`)."""
        x, by = values
        matrix = self._scaled_first.columns(x[:, 0])
        if len(self.axes) > 1:
            matrix *= self.axes[1].columns(x[:, 1])[:, self.pairs[1]]
        return (by.T[:, None] * matrix.T).reshape(by.shape[1] * self.width, len(x)).T if by.strides[0] else matrix

    @cached_property
    def _scaled_first(self) -> CubicSplines:
        return replace(self.axes[0], heights=self.axes[0].heights[:, self.pairs[0]] * self.scales)

    @property
    def width(self) -> int:
        return len(self.scales)

    def to_record(self) -> Fields:
        return {"axes": [axis.to_record() for axis in self.axes], "pairs": self.pairs, "scales": self.scales}

    @classmethod
    def from_record(cls, record: Record, variables: int) -> Self:
        axes = [CubicSplines.from_record(axis) for axis in record.records("axes", variables)]
        scales = record.array("scales", (None,))
        record.require(0 < len(scales) <= MAX_DIM, "scales", f"must have from 1 to {MAX_DIM} entries")
        pairs = record.integers("pairs", (variables, len(scales)), 0, MAX_DIM)
        record.require(
            np.all(pairs.max(axis=1) < [axis.width for axis in axes]), "pairs", "must name shapes of the axes"
        )
        return cls(axes, pairs, scales)


@dataclass
class Smooth:
    """A smooth that has been fitted to some rows. `by` is None if nothing multiplies it."""

    name: str
    arguments: FormulaPredictors
    by: FormulaPredictors | None
    basis: Basis

    @property
    def copies(self) -> int:
        """The number of its curves."""
        return len(self.by.names) if self.by else 1

    @property
    def width(self) -> int:
        return self.copies * self.basis.width

    def values(self, X: Any) -> SmoothValues:
        arguments = self.arguments.dense_matrix(X)
        return SmoothValues(arguments, self.by.dense_matrix(X) if self.by else ones(len(arguments)))

    def to_record(self) -> Fields:
        parts = {"arguments": self.arguments.to_record(), "by": self.by and self.by.to_record()}
        return {"name": self.name, **parts, **self.basis.to_record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        arguments = FormulaPredictors.from_record(record.record("arguments"))
        record.require(len(arguments.names) in (1, 2), "arguments", "must give one or two columns")
        by = FormulaPredictors.from_record(record.record("by")) if "by" in record else None
        smooth = cls(record.text("name"), arguments, by, Basis.from_record(record, len(arguments.names)))
        record.require(0 < smooth.width <= MAX_DIM, "by", f"must give the smooth from 1 to {MAX_DIM} columns")
        return smooth


class UnfittedSmooth(NamedTuple):
    """A smooth's term with its `values` at the rows of the fit. Its basis waits for the rows' weights."""

    term: SmoothTerm
    arguments: FormulaPredictors
    by: FormulaPredictors | None
    values: SmoothValues

    @classmethod
    def of(cls, term: SmoothTerm, frame: Frame) -> Self:
        arguments, x = FormulaPredictors.of_terms([(argument,) for argument in term.arguments], frame)
        if arguments.names != [argument.name for argument in term.arguments]:
            raise FormulaError(
                f"{term.name} needs one column of numbers for each variable, and has {', '.join(arguments.names[:3])}. "
                "For a factor g, write s(x, by=g) or (1 | g)."
            )
        by, multipliers = FormulaPredictors.of_terms([term.by], frame) if term.by else (None, ones(len(x)))
        return cls(term, arguments, by, SmoothValues(x, multipliers))

    def spreads(self, weights: Array) -> list[Spread]:
        return [Spread.of(x, weights, self.term.period) for x in self.values.arguments.T]

    def fitted(self, spreads: list[Spread], weights: Array, growths: int) -> Smooth:
        variables = len(self.term.arguments)
        most = MOST_KNOTS if variables == 1 else MOST_SURFACE_KNOTS
        knots = self.term.knots or min(round(FIRST_KNOTS[variables] * GROWTH[variables] ** growths), most)
        if variables > 1 and knots > most:
            raise FormulaError(f"k is {knots} for each variable of {self.term.name}, past a surface's limit of {most}.")
        size = math.sqrt(weights @ np.square(self.values.by).sum(axis=1) / weights.sum()) if self.by else 1.0
        return Smooth(self.term.name, self.arguments, self.by, Basis.of(self.term, spreads, size or 1.0, knots))


def ones(rows: int) -> Array:
    """A column of them that takes no memory, by which `Basis.columns` knows not to multiply."""
    return np.broadcast_to(1.0, (rows, 1))


def _shapes(term: SmoothTerm, variable: int, spread: Spread, count: int) -> tuple[CubicSplines, Array]:
    """Splines that are orthonormal over the data, and their ascending penalties: zero for any straight ones, then 1."""
    knots = _knots(term, term.arguments[variable].name, spread.distinct, count)
    sample = np.concatenate([spread.quantiles, knots])  # the knots keep every shape in view

    free = np.eye(len(knots))
    if term.is_cyclic:
        free = np.vstack([free[:-1, :-1], free[0, :-1]])
    at_sample = CubicSplines(knots, "extend", free, term.is_cyclic).columns(sample) / math.sqrt(len(sample))
    lines = np.vander((knots - sample.mean()) / sample.std(), 1 if term.is_cyclic else 2, increasing=True)
    lines = lines[: free.shape[1]]
    root = _prior_root(np.diff(knots) / np.ptp(knots), term.is_cyclic)
    root -= lines @ ((at_sample @ lines).T @ (at_sample @ root))
    _, sds, rotation = np.linalg.svd(at_sample @ root, full_matrices=False)
    curved = free.shape[1] - lines.shape[1]
    shapes = root @ rotation[:curved].T / sds[:curved]
    shapes *= np.where(shapes[0] < 0, -1, 1)
    penalties = np.append(np.zeros(lines.shape[1]), np.square(sds[0] / sds[:curved]))
    return CubicSplines(knots, "extend", free @ np.hstack([lines, shapes]), term.is_cyclic), penalties


def _knots(term: SmoothTerm, name: str, distinct: Array, count: int) -> Array:
    """At quantiles of the distinct values. A cyclic smooth's last is its first, one period on."""
    low = distinct[0]
    if len(distinct) < (needed := term.knots or FEWEST_KNOTS):
        remedy = "Lower k" if len(distinct) >= FEWEST_KNOTS else f"Write {name} or C({name}) as an ordinary term"
        raise FormulaError(
            f"{term.name} needs {needed} distinct values of {name}, which has {len(distinct)}. {remedy}."
        )
    if term.period:
        distinct = np.append(distinct[distinct < low + term.period * (1 - 1e-9)], low + term.period)
    elif term.is_cyclic and len(distinct) < FEWEST_VALUES_WITHOUT_PERIOD:
        raise FormulaError(
            f"{term.name} is cyclic, but its {len(distinct)} values from {low:g} to {distinct[-1]:g} do not show "
            f"whether those two ends are the same point. Give the length of the cycle, as in s({name}, period=12)."
        )
    ranks = np.linspace(0, len(distinct) - 1, min(count, len(distinct)))
    below, above = distinct[np.floor(ranks).astype(np.intp)], distinct[np.ceil(ranks).astype(np.intp)]
    return below + ranks % 1 * (above - below)


def _prior_root(gaps: Array, is_cyclic: bool) -> Array:
    """A root of the covariance of the heights at the knots, but for straight lines.

    The integrated squared second derivative is heights' D' M^-1 D heights.
    """
    changes, gram = curvature_matrices(gaps, is_cyclic)
    _, sizes, axes = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(gram), changes))
    rank = changes.shape[1] - (1 if is_cyclic else 2)
    return axes[:rank].T / sizes[:rank]
