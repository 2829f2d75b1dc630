"""Leave-one-out cross-validation, and its result."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.results.answers import Answer, Gaussian
from fastlap.engine.results.posterior import Posterior
from fastlap.engine.results.scale_mixture import ScaleMixture
from fastlap.engine.results.table import Summarised, Summary
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.pointwise import row_log_likelihoods
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.cavity import SLIGHT, LeftOut, left_out
from fastlap.regression.results.joint import joint_moments
from fastlap.regression.results.least_squares_loo import exact_log_densities
from fastlap.regression.results.refit import by_refitting, log_likelihoods_at

# Past either of these a row is refitted, since its cavity may be far from normal or lost in the posterior's own error.
HIGH_LEVERAGE, HIGH_INFLUENCE = 0.75, 4.0
# Past either of these a cavity's error may reach 0.1. Such rows are refitted while that is cheap, the worst first.
SOME_LEVERAGE, SOME_INFLUENCE = 0.4, 0.5
# What is cheap: the multiplications for one Hessian in all those refits together, and their number.
OPTIONAL_WORK = 2e7
MOST_OPTIONAL_REFITS = 100
BLOCK_ENTRIES = 2**18  # log-likelihoods held at a time, over draws and rows


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Summarised):
    """How well a model predicts each observation from all the others, as `GLMFit.loo` returns it.

    Attributes
    ----------
    elpd : float
        The sum of the observations' log predictive densities. More is better.
    se : float
        Its standard error, from their spread.
    p_loo : float
        The effective number of parameters. Far more than the model has is a sign that it fits some rows badly.
    pointwise : ndarray of shape (rows,)
        The log predictive density of one observation in each fitted row.
    counts : ndarray of shape (rows,)
        The observations in each row, so that `elpd` is `counts @ pointwise`.
    refits : int
        How many rows had so much influence that the model was fitted again without them.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.normal(size=(2, 500))
    >>> y = rng.poisson(np.exp(1 + x / 2))
    >>> right, wrong = (fl.glm(column, y, family="poisson", rng=0).loo() for column in (x, noise))
    >>> difference = right.compare(wrong)
    >>> bool(difference.elpd > 4 * difference.se)
    True
    """

    pointwise: Array
    counts: Array
    p_loo: float
    refits: int
    _y: Array
    _is_difference: bool = False

    @property
    def elpd(self) -> float:
        """The sum of the observations' log predictive densities."""
        return float(self.counts @ self.pointwise)

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        n = float(self.counts.sum())
        squares = float(self.counts @ np.square(self.pointwise - self.elpd / n))
        return math.sqrt(squares * n / (n - 1)) if n > 1 else math.nan

    def compare(self, other: "Loo") -> "Loo":
        """Subtract another model's result, row by row, which gives a far smaller standard error than either has.

        Parameters
        ----------
        other : Loo
            That of another model of the same rows and the same response.

        Returns
        -------
        Loo
            The differences. Its `elpd` is positive if this model predicts better.

        Raises
        ------
        ValueError
            If the rows, their weights or their responses differ.
        """
        checks.instance("other", other, Loo, "other_fit.loo()", noun="result of loo")
        if not (np.array_equal(self._y, other._y) and np.array_equal(self.counts, other.counts)):
            raise ValueError(
                f"These results are of different responses or weights, in {len(self._y)} and {len(other._y)} rows. "
                "Fit both models to the same rows, in the same order, with y on the same scale."
            )
        differences, refits = self.pointwise - other.pointwise, self.refits + other.refits
        return Loo(differences, self.counts, self.p_loo - other.p_loo, refits, self._y, True)

    def summary(self) -> Summary:
        """Tabulate `elpd`, its standard error and `p_loo`.

        Returns
        -------
        str
            What `print` shows. In a notebook it shows as a table.
        """
        columns = {"elpd": ([self.elpd], ".1f"), "se": ([self.se], ".1f"), "p_loo": ([self.p_loo], ".1f")}
        note = f"Leave-one-out on {self.counts.sum():.10g} observations"
        note += f", with {self.refits} refitted." if self.refits else "."
        if self._is_difference:
            note += " A positive elpd favours the first model."
        return Summary.of(["difference" if self._is_difference else "loo"], columns, [note])


def leave_one_out(posterior: Posterior, model: GLM, cases: Cases) -> Loo:
    """One observation is left out at a time: one copy of a row that has a count, or all of a row of less weight."""
    if not model.parts.likelihood.is_probability:
        raise ValueError(
            "loo needs a posterior that comes from the rows' own likelihood, and one under weight_kind='sampling' does "
            "not. Compare models by fitting them to some of the rows, and predicting the rest."
        )
    shares = np.minimum(model.response.weights, 1)
    answer = posterior._answer
    if isinstance(answer, ScaleMixture):
        without, within = exact_log_densities(answer, model, cases, shares)
        refitted = np.flatnonzero(np.isnan(without)).tolist()
    else:
        without, within, leverage, influence = _cavities(answer, model, cases, shares)
        if not isinstance(answer, Gaussian):
            rows = np.flatnonzero(is_moderate(leverage, influence) & (np.maximum(leverage, influence) > SLIGHT))
            without[rows], within[rows] = _by_importance(answer.points, model, cases, rows, shares)
        refitted = rows_to_refit(without, leverage, influence, cases.n * model.layout.p**2)
    for row in refitted:
        without[row], within[row] = by_refitting(posterior, model, cases, row, shares[row])
    counts = np.array(model.response.weights)
    return Loo(without / shares, counts, float(counts @ ((within - without) / shares)), len(refitted), model.response.y)


def _cavities(answer: Answer, model: GLM, cases: Cases, shares: Array) -> LeftOut:
    family, p = model.family, model.layout.p
    compiled = family.compile(model.response)
    known = family.known_parameters
    unknown = np.flatnonzero(np.isnan(known))
    joint = joint_moments(answer, p, lambda draws: family.parameters_in(draws, p)[:, unknown])
    centre = known.copy()
    centre[unknown] = joint.extras
    moves = np.zeros((1 + len(unknown), len(known)))  # of the parameters, along each score
    moves[1:, unknown] = joint.extras_root
    results = np.empty((len(LeftOut._fields), cases.n))

    def fill(chunk: slice) -> None:
        products = cases.products(chunk, joint.coefficients, 1 + len(unknown))
        eta, slopes = products[0] + cases.offsets[chunk], [np.sqrt(products[-1]), *products[1:-1]]
        response = model.response.at(chunk)._replace(weights=shares[chunk])

        def log_likelihood(axis: int, scores: Array, rows: Any) -> Array:
            parameters = centre + np.outer(scores, moves[axis])
            at_scores = eta[rows] + np.outer(scores, slopes[axis][rows])
            return row_log_likelihoods(family, compiled, response.at(rows), at_scores, parameters)

        results[:, chunk] = left_out(log_likelihood, len(moves))

    cases.for_each_chunk(fill)
    return LeftOut(*results)


def _by_importance(draws: Array, model: GLM, cases: Cases, rows: Indices, shares: Array) -> Array:
    """The log densities of some rows without them and with them: the harmonic and plain means of their likelihoods.

    A posterior that needed draws is not normal, as a cavity takes it to be. But draws serve only rows of moderate
    influence, since the reciprocal of a likelihood has no variance from a leverage of a half.
    """
    from scipy.special import logsumexp

    results = np.empty((2, len(rows)))
    size = max(1, BLOCK_ENTRIES // len(draws))
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        values = log_likelihoods_at(draws, model, cases, some, shares[some])
        results[:, start : start + size] = logsumexp([-values, values], axis=1) - math.log(len(draws))
    return results * [[-1], [1]]


def is_moderate(leverages: Array, influences: Array) -> Mask:
    """The rows that move the posterior so little that its draws can be weighted to leave them out."""
    return (leverages < SOME_LEVERAGE) & (influences < SOME_INFLUENCE)


def rows_to_refit(values: Array, leverage: Array, influence: Array, work: float) -> list[int]:
    """Those whose cavities cannot be trusted, and doubtful ones while refits of this much `work` are cheap."""
    needed = ~((leverage < HIGH_LEVERAGE) & (influence < HIGH_INFLUENCE) & np.isfinite(values))
    doubt = np.where(needed, 0, np.maximum(leverage / SOME_LEVERAGE, influence / SOME_INFLUENCE))
    optional = np.flatnonzero(doubt > 1)
    worst_first = optional[np.argsort(-doubt[optional], kind="stable")]
    return [
        *np.flatnonzero(needed).tolist(),
        *worst_first[: int(min(OPTIONAL_WORK / work, MOST_OPTIONAL_REFITS))].tolist(),
    ]
