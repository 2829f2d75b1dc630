"""The log densities of a cloud of draws, and its fixed coefficients: directly, or by emulators where that is costly.

The true log density is the surrogate's, which takes a factorisation, plus a residual, which takes a pass over the rows.
"""

import functools
import math
from typing import Any

import numpy as np

from fastlap._core.mixed.surrogate import Conditional
from fastlap._util.threads import in_parallel
from fastlap._util.types import Array, Indices
from fastlap.regression.mixed.emulator import Emulator, Features, monomials, pairs, products
from fastlap.regression.mixed.expansion import Problem, Terms
from fastlap.regression.mixed.proposal import Cloud, Proposal
from fastlap.regression.mixed.quadrature import Rule

USUAL_DRAWS = 5000
# An emulator is tried if one value of its function takes this many nanoseconds, and may take this share of the values
# that it would spare.
COSTLY_FACTOR, COSTLY_ROWS = 30_000, 25_000
NODE_SHARE = 0.25
MOST_EMULATED_COEFFICIENTS = 60
MOST_FEATURES = 1200
# The error allowed in the surrogate's log density, and in the coefficients' means and roots in sds. By the inequality
# of Cauchy and Schwarz it moves no mean by more than that many sds.
MARGINAL_TOLERANCE = 0.03
# That in the residual. What is left of it is uncorrelated with each coordinate's first three powers, so it acts through
# the fourth: as a kurtosis of at most sqrt(24) times this, which moves an interval's end by 0.05 sd.
RESIDUAL_TOLERANCE = 0.15
TASK_NANOSECONDS, WORTH_THREADS = 2e7, 1.5e6


class Weigher:
    """It integrates out the leaves by a `rule`, if it is given one."""

    def __init__(self, problem: Problem, terms: Terms, threads: int) -> None:
        self.problem, self.terms, self._threads = problem, terms, threads
        self._surrogate = problem.surrogate(terms)
        self._transported = problem.transported(self._surrogate)
        self.rule: Rule | None = None
        self._of_marginal: MarginalEmulator | None = None
        self._of_residual: Emulator | None = None
        self.emulated: dict[str, Emulator] = {}  # those that gave the last weights

    @property
    def rows_nanoseconds(self) -> float:
        return (
            0 if self.problem.is_exact else self.problem.structure.rows_nanoseconds(self.rule.nodes if self.rule else 1)
        )

    @property
    def nanoseconds(self) -> float:
        """For one draw, without emulators."""
        return self.problem.structure.factor_nanoseconds + self.rows_nanoseconds

    def complete(
        self, hs: Array, scores: Array, latent: Array, seeds: Any = None, repeats: int = 1, drawn: Array | None = None
    ) -> Array:
        """`Transported.complete` on threads, with the rows if there are `seeds`. Runs of `repeats` rows share an h."""
        leaves = self.rule.compile(self.problem.structure, self._surrogate) if self.rule and seeds is not None else None
        each = self.problem.structure.factor_nanoseconds / repeats + (0 if seeds is None else self.rows_nanoseconds)
        # A batch's bits depend on where each draw lies in it, so the tasks must not depend on the threads.
        tasks = 2 * math.ceil(each * len(hs) / (2 * TASK_NANOSECONDS)) if each * len(hs) > WORTH_THREADS else 1
        size = repeats * math.ceil(len(hs) / (tasks * repeats))

        def task(start: int) -> Array:
            rows = slice(start, start + size)
            optional = (None if array is None else array[rows] for array in (seeds, drawn))
            return self._transported.complete(
                hs[rows], scores[rows], latent[rows], seeds is not None, leaves, *optional
            )

        return np.hstack(in_parallel(task, range(0, len(hs), size), self._threads))

    def leaf_scores(self, hs: Array, scores: Array, seeds: Any, repeats: int) -> Array:
        """So many draws of them for each of these rows in turn."""
        structure = self.problem.structure
        drawn = np.zeros((len(hs), repeats, structure.size - scores.shape[1]))
        self.complete(hs, scores, np.empty((len(hs), structure.fixed)), seeds, drawn=drawn)
        return drawn.reshape(len(hs) * repeats, -1)

    def directly(self, cloud: Cloud, with_rows: bool = True) -> tuple[Array, Array, Array]:
        """The surrogate's log densities, the residuals, and the fixed coefficients."""
        structure, seeds = self.problem.structure, cloud.seeds if with_rows and not self.problem.is_exact else None
        is_batch = seeds is not None and not structure.leaves  # which needs each whole point
        latent = np.empty((len(cloud.hs), structure.size if is_batch else structure.fixed))
        marginal, joint = self.complete(cloud.hs, cloud.scores, latent, seeds)
        coefficients = latent[:, -structure.fixed :]
        if seeds is None:
            return marginal, np.zeros(len(marginal)), coefficients
        squares = np.einsum("ij,ij->i", cloud.scores, cloud.scores)
        return marginal, np.where(np.isfinite(joint), joint - marginal + squares / 2, -np.inf), coefficients

    def log_weights(self, cloud: Cloud, proposal: Proposal, rng: np.random.Generator) -> tuple[Array, Array]:
        """And the fixed coefficients."""
        self.emulated = {}
        if self._of_residual is None and self.rows_nanoseconds > COSTLY_ROWS:
            levels = _residual_features(len(proposal.mean), len(proposal.score_mean))
            self._of_residual, self._reference = (
                Emulator(levels, RESIDUAL_TOLERANCE, NODE_SHARE * USUAL_DRAWS),
                proposal,
            )
        if not self.problem.is_exact and not (self._of_residual and self._of_residual.is_alive):
            marginal, residuals, coefficients = self.directly(cloud)
            return marginal + residuals - cloud.log_density, coefficients

        marginal, coefficients = self.marginal(cloud, proposal, rng)
        others = marginal - cloud.log_density
        if self.problem.is_exact:
            return others, coefficients
        return others + self._residuals(cloud, others, coefficients, rng), coefficients

    def marginal(self, cloud: Cloud, proposal: Proposal, rng: np.random.Generator) -> tuple[Array, Array]:
        """The surrogate's log densities, and the fixed coefficients."""
        structure = self.problem.structure
        is_costly = structure.factor_nanoseconds > COSTLY_FACTOR and structure.fixed <= MOST_EMULATED_COEFFICIENTS
        if self._of_marginal is None and is_costly:
            self._of_marginal = MarginalEmulator(self, cloud, proposal)
        if self._of_marginal and (found := self._of_marginal.at(cloud, proposal, rng)):
            self.emulated["factorisations"] = self._of_marginal.emulator
            return found
        return self.directly(cloud, with_rows=False)[::2]

    def _residuals(self, cloud: Cloud, others: Array, coefficients: Array, rng: np.random.Generator) -> Array:
        emulator, reference = self._of_residual, self._reference
        assert emulator is not None
        if not emulator.nodes:
            self._coefficient_moments = np.median(coefficients, axis=0), coefficients.std(axis=0)
        centre, sds = self._coefficient_moments
        roots = reference.whitened(cloud.roots)
        points = np.hstack([roots, cloud.scores - reference.score_mean, (coefficients - centre) / sds])
        guess = np.where(np.isfinite(others), reference.rough_log_weights(cloud), -np.inf)
        outputs = emulator.at(points, others, guess, lambda rows: self.directly(cloud.at(rows))[1][:, None], rng)
        if outputs is None:
            return self.directly(cloud)[1]
        self.emulated["passes over the rows"] = emulator
        return outputs[:, 0]


class MarginalEmulator:
    """The surrogate's log-likelihood of h, and the mean and root of the fixed coefficients given h.

    The likelihood of an sd depends on it through its square plus the noise in each effect's estimate. In the log of
    that sum it is close to a parabola, even where the sd may be zero.
    """

    def __init__(self, weigher: Weigher, cloud: Cloud, proposal: Proposal) -> None:
        problem, self._weigher = weigher.problem, weigher
        self._surrogate, self._covariances = problem.surrogate(weigher.terms), problem.structure.covariances
        h = proposal.central_h
        dimensions, self._noises = Conditional(self._surrogate, h).effective_dimensions(), []
        for root, dimension, term in zip(
            self._covariances.roots(h[None]), dimensions, problem.scales.terms, strict=True
        ):
            share = np.clip(dimension / (term.levels * len(term.effects)), 1e-3, 1)
            self._noises.append(np.diag(np.square(root[0]).sum(axis=1)) * (1 / share - 1))
        smooth = self._smooth_coordinates(cloud.hs)
        self._centre, self._sds = smooth.mean(axis=0), smooth.std(axis=0)
        (self._value,), (self._mean,), (self._root,) = self._conditionals(h[None])
        degrees = [k for k in range(2, 7) if math.comb(len(h) + k, k) <= MOST_FEATURES]
        levels = [functools.partial(monomials, degree=degree) for degree in degrees]
        self.emulator = Emulator(levels, MARGINAL_TOLERANCE, NODE_SHARE * USUAL_DRAWS)

    def at(self, cloud: Cloud, proposal: Proposal, rng: np.random.Generator) -> tuple[Array, Array] | None:
        if not self.emulator.is_alive:
            return None
        p, priors, inverse = len(self._mean), self._surrogate.log_priors(cloud.hs), np.linalg.inv(self._root)

        def outputs(rows: Indices) -> Array:
            values, means, roots = self._conditionals(cloud.hs[rows])
            whitened = (means - self._mean) @ inverse, (roots @ inverse).reshape(len(rows), -1)
            return np.column_stack([values - priors[rows], *whitened])

        points = (self._smooth_coordinates(cloud.hs) - self._centre) / self._sds
        guess = proposal.rough_log_weights(cloud)
        found = self.emulator.at(points, priors - cloud.of_hs, guess, outputs, rng)
        if found is None:
            return None
        whitened = found[:, 1 : 1 + p] + np.einsum(
            "ij,ijk->ik", cloud.scores[:, -p:], found[:, 1 + p :].reshape(-1, p, p)
        )
        return found[:, 0] + priors, self._mean + whitened @ self._root

    def _conditionals(self, hs: Array) -> tuple[Array, Array, Array]:
        p = self._weigher.problem.structure.fixed
        scores, points = np.tile(np.eye(p + 1, p, -1), (len(hs), 1)), np.empty((len(hs) * (p + 1), p))
        values = self._weigher.complete(np.repeat(hs, p + 1, axis=0), scores, points, repeats=p + 1)[0, :: p + 1]
        points = points.reshape(len(hs), p + 1, p)
        return values, points[:, 0], points[:, 1:] - points[:, :1]

    def _smooth_coordinates(self, hs: Array) -> Array:
        columns = [hs[:, self._covariances.dim :]]
        for root, noise in zip(self._covariances.roots(hs), self._noises, strict=True):
            widened = np.linalg.cholesky(root @ root.swapaxes(1, 2) + noise + 1e-12 * np.diag(noise.diagonal()))
            diagonal, below = np.diagonal(widened, 0, 1, 2), np.tril_indices(len(noise), -1)
            columns += [np.log(diagonal), (widened / diagonal[:, None])[:, *below]]
        return np.hstack(columns)


def _residual_features(d: int, size: int) -> list[Features]:
    """For points of v, then z, and then the fixed coefficients."""

    def of_names(points: Array) -> Array:
        v, coefficients = points[:, :d], points[:, d + size :]
        squares = np.square(coefficients)
        return np.hstack([monomials(v, 2), v * v * v, coefficients, squares, squares * coefficients])

    def plain(points: Array) -> Array:
        v, z = points[:, :d], points[:, d : d + size]
        return np.hstack([of_names(points), z, z * z, products(v, z)])

    def with_pairs(points: Array) -> Array:
        return np.hstack([plain(points), pairs(points[:, d : d + size])])

    def cubic(points: Array) -> Array:
        return monomials(points[:, : d + size], 3)

    counts = {of_names: 0, plain: (d + 4) * size, with_pairs: size * size // 2, cubic: math.comb(d + size + 3, 3)}
    return [features for features, count in counts.items() if count <= MOST_FEATURES]
