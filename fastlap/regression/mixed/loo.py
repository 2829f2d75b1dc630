"""Leave-one-out for a mixed fit. Each observation is predicted from all the others, those of its own groups included.

A row of slight influence is divided out as in cavity.py, and one of moderate influence takes the harmonic mean of its
likelihood. So does one of more, once the effects of its small groups have been integrated out. If that cannot
be done, as for a lone row at the end of a smooth, the model is fitted again.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.threads import in_parallel, thread_count
from fastlap._util.types import Array, Indices
from fastlap.regression.mixed.cases import Effects, MixedCases
from fastlap.regression.mixed.checking import log_likelihoods_of
from fastlap.regression.model.glm import GLM
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.cavity import SLIGHT, left_out
from fastlap.regression.results.loo import Loo, is_moderate, rows_to_refit

SMALL_GROUP = 20  # rows. With more, the effects of a level are near enough to normal without any one of them
NODES, REACH = np.linspace(-1, 1, 33), 7  # of an integral, which goes so many of the prior's sds to each side
# The integrals are taken in as many draws as make this many for all the pairs of rows, but within these limits.
INTEGRALS, FEWEST_DRAWS, MOST_DRAWS = 2**20, 24, 400
BLOCK_INTEGRALS = 2**14
LEAST_EFFECTIVE_SHARE = 0.05  # of the draws, without which a harmonic mean is worse than the cavity
# A refit counts as this many multiplications for each row, so that only a small model gets optional ones.
WORK_PER_ROW = 1e4
MOST_REFITS = 20


def leave_one_out(model: GLM, rows: MixedCases, by_refitting: Callable[[int, float], float]) -> Loo:
    """`by_refitting(row, share)` is the log predictive density of that share of a row, from a fit without it."""
    of_rows, shares = log_likelihoods_of(model), np.minimum(model.response.weights, 1)
    parameters = model.family.parameters_in(rows.effects.ordinary, model.layout.p)
    centre, count = parameters.mean(axis=0), len(parameters)
    varying = np.flatnonzero(np.isnan(model.family.known_parameters))
    scores, root = np.linalg.qr((parameters - centre)[:, varying])
    moves = np.zeros((1 + len(varying), len(centre)))  # of the parameters, along each score
    moves[1:, varying] = root / math.sqrt(count)
    results, (sds, leverages, influences) = np.empty((2, rows.cases.n)), np.empty((3, rows.cases.n))

    def fill(block: slice, eta: Array) -> None:
        response, means = model.response.at(block)._replace(weights=shares[block]), eta.mean(axis=1)
        deviations = eta - means[:, None]
        loadings = (deviations @ scores).T / math.sqrt(count)
        sds[block] = np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / count)
        slopes = [np.sqrt(np.maximum(np.square(sds[block]) - np.square(loadings).sum(axis=0), 0)), *loadings]

        def along(axis: int, at: Array, some: Any) -> Array:
            moved = means[some] + np.outer(at, slopes[axis][some])
            return of_rows(response.at(some), moved, centre + np.outer(at, moves[axis]))

        *found, leverage, influence = left_out(along, len(moves))
        results[:, block] = found
        leverages[block], influences[block] = leverage, influence
        # The draws also hold what the cavity lacks: a skewness, and the change in a row's spread with the sds.
        if len(some := np.flatnonzero(is_moderate(leverage, influence) & (np.maximum(leverage, influence) > SLIGHT))):
            values = of_rows(response.at(some), eta[some].T, parameters)
            results[:, block.start + some] = -_log_mean(-values), _log_mean(values)

    rows.for_each_block(fill)
    at, values = SmallGroups(model, rows, sds).left_out(np.flatnonzero(~is_moderate(leverages, influences)))
    results[0, at], leverages[at], influences[at] = values, 0, 0
    refitted = rows_to_refit(results[0], leverages, influences, WORK_PER_ROW * rows.cases.n)
    refitted = sorted(refitted, key=lambda row: np.nan_to_num(results[0, row], nan=-np.inf))[:MOST_REFITS]
    results[0, refitted] = [by_refitting(row, shares[row]) for row in refitted]
    counts = np.array(model.response.weights)
    without, within = results / shares
    return Loo(without, counts, float(counts @ (within - without)), len(refitted), np.array(model.response.y))


class SmallGroups:
    """Integrates out the part t of a row's linear predictor that the effects of its small groups make.

    Under the prior, t is normal and independent of what is left of those effects. The other rows of those groups, which
    are the row's *mates*, move with t by their regressions on it. `sds` are those of the rows' linear predictors.
    """

    def __init__(self, model: GLM, rows: MixedCases, sds: Array) -> None:
        self._model, self._rows, self._sds, self._of_rows = model, rows, sds, log_likelihoods_of(model)
        self._is_small = [np.bincount(codes)[codes] <= SMALL_GROUP for codes, _ in rows.values.groups]

    def left_out(self, at: Indices) -> tuple[Indices, Array]:
        """Those of these rows for which it can be done, and their log predictive densities."""
        own, mates = self._pairs(at)
        if not len(own):
            return own, np.empty(0)
        effects, total = self._rows.effects, len(self._rows.effects.ordinary)
        count = min(max(INTEGRALS // len(own), FEWEST_DRAWS), MOST_DRAWS, total)
        some = Effects(effects.specification, effects.joint, np.random.default_rng(0).permutation(total)[:count])
        cuts = np.unique(np.append(np.searchsorted(own, own[:: BLOCK_INTEGRALS // count]), len(own)))
        blocks = [slice(*ends) for ends in itertools.pairwise(cuts)]
        distinct, places = np.unique(mates, return_inverse=True)
        design = self._rows.cases.design_at(distinct)  # once, as every block's mates may lie all over the rows

        def of_block(block: slice) -> Array:
            of_mates = self._rows.cases.at(mates[block], design[places[block]])
            return self._harmonic_means(some, own[block], mates[block], of_mates)

        values = np.concatenate(in_parallel(of_block, blocks, thread_count(None)))
        return np.unique(own)[np.isfinite(values)], values[np.isfinite(values)]

    def _pairs(self, at: Indices) -> tuple[Indices, Indices]:
        """Each of these rows in order, with itself and with each of its mates."""
        n, keys = self._rows.cases.n, [np.empty(0, np.intp)]
        for (codes, _), is_small in zip(self._rows.values.groups, self._is_small, strict=True):
            order, sizes, own = np.argsort(codes), np.bincount(codes), at[is_small[at]]
            for position in range(min(SMALL_GROUP, sizes.max())):
                own = own[sizes[codes[own]] > position]
                keys.append(own * n + order[(sizes.cumsum() - sizes)[codes[own]] + position])
        return np.divmod(np.unique(np.concatenate(keys)), n)

    @np.errstate(all="ignore")
    def _harmonic_means(self, effects: Effects, own: Indices, mates: Indices, of_mates: Cases) -> Array:
        """Their logs, for each distinct row of `own`. They are NaN where too few of the draws count."""
        model, values = self._model, self._rows.values
        cases = MixedCases(of_mates, values.at(mates), effects, np.random.default_rng(0))
        eta, is_self = np.concatenate([block for _, block in cases.all_blocks()]).T, own == mates
        parts, covariances = np.zeros((2, *eta.shape))
        for k, (grouping, (codes, columns)) in enumerate(zip(effects.predictors.groupings, values.groups, strict=True)):
            roots, is_shared = effects.roots(k), self._is_small[k][own] & (codes[own] == codes[mates])
            own_roots, mates_roots = ((columns[rows] - grouping.centres) @ roots for rows in (own, mates))
            parts += is_shared * cases.of_grouping(k, slice(None)).T
            covariances += is_shared * np.sum(own_roots * mates_roots, axis=2)
        starts, ranks = np.unique(own, return_index=True, return_inverse=True)[1:]
        t, variances = parts[:, is_self], covariances[:, is_self]
        slopes = covariances / variances[:, ranks]

        # The nodes are dense around each draw's own t, which lies in the integrand's bulk, and then spread as a sinh.
        widths = np.minimum(self._sds[own[is_self]], np.sqrt(variances))
        angles = NODES[:, None, None] * np.arcsinh((REACH * np.sqrt(variances) + np.abs(t)) / widths)
        shifts = widths * np.sinh(angles)
        rest = np.log(np.cosh(angles)) - np.square(t + shifts) / (2 * variances)
        response, parameters = model.response.at(mates), model.family.parameters_in(effects.ordinary, model.layout.p)
        shares = np.minimum(response.weights, 1)
        copies, response = response.weights / shares - is_self, response._replace(weights=shares)
        whole = np.empty_like(rest)
        for node, shift in enumerate(shifts):
            terms = np.maximum(self._of_rows(response, eta + slopes * shift[:, ranks], parameters), -1e290)
            rest[node] += np.add.reduceat(terms * copies, starts, axis=1)
            whole[node] = rest[node] + terms[:, is_self]
        inverses = _log_mean(rest) - _log_mean(whole)
        result = -_log_mean(inverses)
        return np.where(-2 * result - _log_mean(2 * inverses) > math.log(LEAST_EFFECTIVE_SHARE), result, np.nan)


def _log_mean(values: Array) -> Array:
    """That of their exponentials, along the first axis."""
    highest = values.max(axis=0)
    return highest + np.log(simd.exp(values - highest).mean(axis=0))
