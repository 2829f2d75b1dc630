"""What the skew correction and expectation propagation need of a regression: its rows, and those of a t prior."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._core.regression.differenced import DifferencedFamily
from fastlap._core.regression.prior_rows import StudentRows
from fastlap._core.regression.tilted import RowTerms
from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._core.rows.matrix import Matrix, Sparse, empty_blocks
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import fill
from fastlap.engine.cumulants.radial import RadialTerm
from fastlap.engine.cumulants.rows import CumulantRows, SummedCumulants
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.propagation.sites import Factor
from fastlap.families import Family, Response
from fastlap.families.base import Walls
from fastlap.regression.data.rows import Rows
from fastlap.regression.linalg import quadratic_forms
from fastlap.regression.model.parts import Parts
from fastlap.regression.model.prior import CoefficientPrior

NO_PARAMETERS = np.empty(0)
# Derivatives at the mode show nothing of a link's walls. Those cut off no mass that matters if every row is this many
# sds from them. It must also be this share of the family's unit away, which is ten of the steps of its differences.
SDS_FROM_WALLS = 5
UNITS_FROM_WALLS = 0.01
CHUNK_ENTRIES = 2**18  # of X at a time: 2 MB, which is enough to hide Python's overhead


def cumulants(parts: Parts, point: Array) -> CumulantRows | SummedCumulants | None:
    """The higher derivatives in the coefficients at a point of the target, but for any `radial_term`."""
    form, family, design = parts.prior.form, parts.family, parts.likelihood.design
    if not parts.likelihood.is_probability or (form.student_terms() is None and form.radial_exponent is None):
        return None
    if family.walls and _is_near_a_wall(parts, family.walls, point):
        return None
    coefficients = point[: parts.data.layout.p]
    function_of = functools.partial(_function, family, parts.parameters_at(point), parts.null_fit.unit)
    # The bounds that a closed form allows are on the rows themselves.
    of_data = (design.rows if family.cumulant_function else design.summary).cumulants(coefficients, function_of)
    matrix = _prior_rows(parts.prior)
    if matrix is None:
        return of_data
    of_prior = CumulantRows(
        matrix, coefficients, DifferencedFamily(StudentRows, NO_PARAMETERS, unit=1, is_convex=False)
    )
    return SummedCumulants(functools.partial(_summed, of_data, of_prior), of_data.n + of_prior.n, of_data.p)


def radial_term(parts: Parts, point: Array) -> RadialTerm | None:
    """A multivariate t prior at a point of the target."""
    exponent, p = parts.prior.form.radial_exponent, parts.data.layout.p
    if exponent is None:
        return None
    _, gradient, hessian = parts.prior.compile(parts.prior.form)(point[:p])
    return RadialTerm(exponent, gradient, hessian)


def factors(parts: Parts) -> list[Factor]:
    """The rows that get sites, if they are in this process and the prior is normal but for independent t terms."""
    rows, family = parts.likelihood.design.summary, parts.family
    if not (parts.likelihood.is_probability and isinstance(rows, Rows)) or parts.prior.form.student_terms() is None:
        return []
    if family.walls:  # a row's likelihood may end abruptly, which its quadrature would not resolve
        return []
    terms = RowTerms(rows.matrix, family.compile(rows.response))
    found = [Factor(terms, functools.partial(family.parameters_at, coefficients=0))]
    if (matrix := _prior_rows(parts.prior)) is not None:
        found.append(Factor(RowTerms(matrix, StudentRows()), lambda _: NO_PARAMETERS))
    return found


def _is_near_a_wall(parts: Parts, walls: Walls, point: Array) -> bool:
    p, margin = parts.data.layout.p, UNITS_FROM_WALLS * parts.null_fit.unit
    cov = DensePrecision.from_hessian(parts.target(1)(point, 2)[2]).dense_covariance()[:p, :p]

    def count_near(rows: Rows) -> int:
        count = 0
        for _, x, response in rows.chunks(CHUNK_ENTRIES):
            eta = point[:p] @ x + response.offset
            reach = np.maximum(SDS_FROM_WALLS * np.sqrt(np.abs(quadratic_forms(x.T, cov))), margin)
            count += int(np.count_nonzero((eta - reach < walls.low) | (eta + reach > walls.high)))
        return count

    return parts.likelihood.design.rows.summed(count_near) > 0


def _function(family: Family, parameters: Array, unit: float, response: Response) -> CumulantFunction:
    if family.cumulant_function:
        return family.cumulant_function()
    return DifferencedFamily(functools.partial(family.compile, response), parameters, unit, family.log_concave)


def _summed(
    of_data: CumulantRows | SummedCumulants, of_prior: CumulantRows, term: Callable[[CumulantRows], Any]
) -> Any:
    first, second = term(of_data) if isinstance(of_data, CumulantRows) else of_data.summed(term), term(of_prior)
    return tuple(map(np.add, first, second)) if isinstance(first, tuple) else first + second


def _prior_rows(prior: CoefficientPrior) -> Matrix | None:
    """A row for each independent t term, whose linear predictor is as `StudentRows` takes it."""
    terms = prior.form.student_terms()
    if terms is None or not len(terms.coefficients):
        return None
    widths = terms.scales * np.sqrt(terms.dfs)
    rows = prior.coefficient_rows(terms.coefficients) / widths[:, None]
    positions, columns = rows.nonzero()
    starts = np.searchsorted(positions, np.arange(len(rows) + 1))
    others = fill(empty_blocks(len(rows), 2), 0, [-terms.means / widths, (terms.dfs + 1) / 2])
    return Sparse(others, rows[positions, columns], columns.astype(np.intc), starts, rows.shape[1])
