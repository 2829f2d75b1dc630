"""Importance sampling of h and the dense coordinates, with the leaves integrated out.

For least squares only h has weights, as all else is normal given it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlap._core.util.order import weighted_errors
from fastlap._util.types import Array
from fastlap.engine.progress import phase
from fastlap.engine.promise import TAILS, growth_needed, padded_growth
from fastlap.engine.results.answers import Weighted
from fastlap.engine.results.diagnostics import pareto_k
from fastlap.regression.mixed.emulator import monomials, pairs, products
from fastlap.regression.mixed.expansion import Problem
from fastlap.regression.mixed.laplace import surrogate_root
from fastlap.regression.mixed.proposal import Cloud, Proposal
from fastlap.regression.mixed.quadrature import TRIALS, Rule, choose_rule
from fastlap.regression.mixed.settling import Settled
from fastlap.regression.mixed.weighing import COSTLY_ROWS, Weigher

PILOT_DRAWS, FEWEST_PILOT_DRAWS, FIRST_DRAWS = 512, 64, 4000
PILOT_NANOSECONDS = 1e7  # a pilot is shorter if it would take longer than this
MOST_PILOTS = 8
CLOSENESS_DRAWS, CLOSE_RESIDUAL = 16, 0.4
MOST_DRAWS = 200_000
MOST_VALUES = 2**26  # of the scores of all the draws together
# Chains take about so many gradients, each of three factorisations and a pass over the rows.
CHAIN_GRADIENTS = 200_000
# The noise of the leaves' rule that is sought if it could be emulated, and otherwise, and the most that is of any use.
QUIET, USUAL_NOISE, MOST_NOISE = 0.06, 0.35, 1.3
# A level's effects are drawn from among its nodes, with a bias of the order of its own noise squared.
NOISE_PER_LEVEL = 0.03
TRIAL_SDS = 2.5  # above their mode, at which the sds are put to try a rule
MOST_FITTED_SCORES, MOST_PAIRED_SCORES = 150, 8
SETTLED_DIVERGENCE = 0.15  # between one pilot's proposal and the next, in nats
MOST_PARETO_K = 0.7
FEWEST_EFFECTIVE = 2000  # which the draws of the effects need, and no error of the named coordinates speaks for


class Sample(NamedTuple):
    """The answer, with the `cloud` of its draws and a phrase on it."""

    answer: Weighted
    cloud: Cloud
    rule: Rule | None
    description: str


@np.errstate(all="ignore")
def importance_sample(problem: Problem, settled: Settled, rng: np.random.Generator, threads: int) -> Sample | str:
    """Or the reason why the weights will not do."""
    phase("Importance sampling")
    structure, weigher = problem.structure, Weigher(problem, settled.terms, threads)
    in_leaves = structure.leaves.count * structure.leaves.width if structure.leaves else 0
    scores = structure.fixed if problem.is_exact else structure.size - in_leaves
    is_sd = np.append(problem.scales.is_sd, np.zeros(len(problem.unknown), bool))
    proposal = Proposal.around(is_sd, settled.h, surrogate_root(problem, settled, threads), scores, problem.is_exact)
    if structure.leaves and not problem.is_exact and (noise := _set_rule(weigher, proposal, rng)) > MOST_NOISE:
        return f"the effects of {structure.leaves.name} cannot be integrated out closely enough (to {noise:.2g} nats)"
    chains_take = CHAIN_GRADIENTS * (3 * structure.factor_nanoseconds + 2 * structure.rows_nanoseconds(1))
    most = min(MOST_DRAWS, MOST_VALUES // scores, chains_take / weigher.nanoseconds)
    proposal, efficiency = _adapted(weigher, proposal, rng)
    if efficiency * most < FEWEST_EFFECTIVE:
        return f"importance weights are too uneven ({efficiency:.1%} of the draws are effective)"
    return _sampled(weigher, proposal, most, rng)


def _set_rule(weigher: Weigher, proposal: Proposal, rng: np.random.Generator) -> float:
    """Rules are tried where the sds are on the large side, since the leaves are then further from normal."""
    structure, scores = weigher.problem.structure, len(proposal.score_mean)
    sds = np.linalg.norm(proposal.root, axis=0)
    h = replace(proposal, mean=proposal.mean + proposal.is_sd * sds * TRIAL_SDS).central_h
    assert structure.leaves is not None

    def trials(rule: Rule) -> Array:
        weigher.rule, out = rule, np.empty((TRIALS, structure.fixed))
        seeds = rng.bit_generator.random_raw(TRIALS)
        return weigher.complete(np.tile(h, (TRIALS, 1)), np.zeros((TRIALS, scores)), out, seeds)[1]

    could_be_emulated = structure.rows_nanoseconds(16) > COSTLY_ROWS and scores <= MOST_FITTED_SCORES
    wanted = min(QUIET if could_be_emulated else USUAL_NOISE, NOISE_PER_LEVEL * math.sqrt(structure.leaves.count))
    weigher.rule, noise = choose_rule(trials, structure.leaves.width, wanted)
    return noise


def _adapted(weigher: Weigher, proposal: Proposal, rng: np.random.Generator) -> tuple[Proposal, float]:
    """The proposal after some pilots, and the share of the last one's draws that were effective."""
    d, size = len(proposal.mean), len(proposal.score_mean)
    count = PILOT_DRAWS * (1 + d // 8)
    is_close = proposal.is_exact or _is_close(weigher, proposal, rng)
    if not is_close:
        fitted = _pilot_features(np.zeros((1, d)), np.zeros((1, size))).shape[1]
        count = 2 * int(max(min(count, PILOT_NANOSECONDS / weigher.nanoseconds), 1.6 * fitted, FEWEST_PILOT_DRAWS) / 2)
    for _ in range(MOST_PILOTS):
        cloud, before = proposal.draw(count, rng), proposal
        if is_close:
            weights = _normalised(weigher.marginal(cloud, proposal, rng)[0] - cloud.of_hs)
            proposal = proposal.matched(cloud, _tempered(weights))
        else:
            marginal, residuals, _ = weigher.directly(cloud)
            weights = _normalised(marginal + residuals - cloud.log_density)
            proposal = _refitted(proposal, cloud, marginal, residuals, weights)
        # Noise alone moves each fitted number by about one over the root of the effective count.
        noise = (d * (d + 3) / 2 + (0 if is_close else size)) / _effective(weights) / 2
        if _divergence(before, proposal) < SETTLED_DIVERGENCE + min(noise, 0.5):
            break
    return proposal, _effective(weights) / count


def _is_close(weigher: Weigher, proposal: Proposal, rng: np.random.Generator) -> bool:
    """Whether the residuals vary so little that the proposal can be fitted to the surrogate alone."""
    cloud = proposal.draw(2 * CLOSENESS_DRAWS, rng)
    usual = np.argsort(-cloud.of_hs)[: 3 * CLOSENESS_DRAWS // 2]
    return bool(np.std(weigher.directly(cloud.at(usual[np.isfinite(cloud.of_hs[usual])]))[1]) < CLOSE_RESIDUAL)


def _pilot_features(u: Array, z: Array) -> Array:
    quadratic = monomials(u, 2)
    if z.shape[1] > MOST_FITTED_SCORES:
        return quadratic
    of_pairs = [z * z, pairs(z)] if z.shape[1] <= MOST_PAIRED_SCORES else []
    return np.hstack([quadratic, z, products(u, z), *of_pairs])


def _refitted(proposal: Proposal, cloud: Cloud, marginal: Array, residuals: Array, weights: Array) -> Proposal:
    """Fit a quadratic to the residuals. That gives the law of z, and that of v too if the weights are too uneven to."""
    d, size = len(proposal.mean), len(proposal.score_mean)
    u, z = proposal.whitened(cloud.roots), cloud.scores - proposal.score_mean
    of_roots = marginal - np.log(cloud.roots[:, proposal.is_sd]).sum(axis=1)  # the surrogate's log density of v
    is_fitted = np.isfinite(residuals + cloud.log_density) & (np.einsum("ij,ij->i", u, u) < 4 * d + 12)
    features = _pilot_features(u[is_fitted], z[is_fitted])
    if len(features) < 1.2 * features.shape[1]:
        return proposal.matched(cloud, _tempered(weights))
    # The log density of z is that of a standard normal plus the residual.
    coefficients, variances, _ = _regression(features, (residuals - z @ proposal.score_mean)[is_fitted])
    first = math.comb(d + 2, 2)
    of_v = coefficients[:first]
    linear: Array = np.zeros(size)
    slopes: Array = np.zeros((d, size))
    precision: Array = np.eye(size)
    if size <= MOST_FITTED_SCORES:
        cuts = np.cumsum([size, d * size])
        blocks = zip(np.split(coefficients[first:], cuts), np.split(variances[first:], cuts), strict=True)
        linear, slopes, curvatures = (_shrunk(*block) for block in blocks)
        slopes = slopes.reshape(d, size)
        if len(curvatures):
            precision = _definite(precision - _symmetric(curvatures[size:], 2 * curvatures[:size]))
    covariance = np.linalg.inv(precision)
    following = replace(
        proposal,
        score_mean=proposal.score_mean + linear @ covariance,
        score_slopes=np.linalg.solve(proposal.root, slopes @ covariance),
        score_root=np.linalg.cholesky(covariance).T if size <= MOST_PAIRED_SCORES else None,
    )
    of_surrogate, _, misfit = _regression(features[:, :first], of_roots[is_fitted])
    pulls = linear + u @ slopes
    tilts = monomials(u, 2) @ of_v + np.einsum("ij,ij->i", pulls @ covariance, pulls) / 2
    if misfit > 0.3 + 0.1 * d:
        # With z integrated out the weights are more even, but the quadratic holds only where it was fitted.
        is_few = _effective(weights) < len(weights) / 8
        of_v_alone = _normalised(np.where(is_fitted, marginal + tilts - cloud.of_hs, -np.inf))
        return following.matched(cloud, _tempered(of_v_alone if is_few else weights))
    total = of_v + of_surrogate
    triangle = np.zeros((d, d))
    triangle[np.triu_indices(d)] = total[1 + d :]
    of_u = np.linalg.inv(_definite(-(triangle + triangle.T) - slopes @ covariance @ slopes.T))
    return following.moved(of_u @ (total[1 : 1 + d] + slopes @ covariance @ linear), of_u)


def _regression(features: Array, values: Array) -> tuple[Array, Array, float]:
    """The coefficients, their variances, and the sd of the residuals."""
    gram = features.T @ features
    inverse = np.linalg.inv(gram + 1e-9 * np.eye(len(gram)))
    values = values - np.median(values)
    coefficients = inverse @ (features.T @ values)
    variance = np.sum(np.square(values - features @ coefficients)) / (len(values) - len(gram))
    return coefficients, variance * inverse.diagonal(), math.sqrt(variance)


def _shrunk(coefficients: Array, variances: Array) -> Array:
    """By James and Stein's rule, and again one by one, as a few may stand out from many that are only noise."""
    squares = np.square(coefficients)
    together = 1 - variances.sum() / squares.sum() if squares.any() else 0
    return coefficients * np.clip(np.fmax(together, 1 - 6 * variances / squares), 0, 1)


def _symmetric(above: Array, diagonal: Array) -> Array:
    matrix = np.zeros((len(diagonal), len(diagonal)))
    matrix[np.triu_indices(len(diagonal), 1)] = above
    return matrix + matrix.T + np.diag(diagonal)


def _definite(precision: Array) -> Array:
    """No direction's precision may change by more than a factor of four at a time."""
    values, vectors = np.linalg.eigh(precision)
    return (vectors * np.clip(values, 1 / 4, 4)) @ vectors.T


def _divergence(old: Proposal, new: Proposal) -> float:
    """Kullback and Leibler's, as if they were normal, but for the root of z."""
    move, ratio = old.whitened(new.mean), new.root @ np.linalg.inv(old.root)
    of_scores = new.score_mean - old.score_mean - (new.mean - old.mean) @ old.score_slopes
    of_slopes = new.root @ (new.score_slopes - old.score_slopes)
    spread = np.sum(ratio**2) - len(ratio) - 2 * np.linalg.slogdet(ratio)[1]
    return float(move @ move + spread + of_scores @ of_scores + np.sum(of_slopes**2)) / 2


def _normalised(log_weights: Array) -> Array:
    """Weights that sum to one. If none is finite, all go to the first draw, which no check will pass."""
    log_weights = np.where(np.isfinite(log_weights), log_weights, -np.inf)
    if log_weights.max() == -np.inf:
        return np.eye(1, len(log_weights))[0]
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def _effective(weights: Array) -> float:
    return 1 / float(weights @ weights)


def _tempered(weights: Array) -> Array:
    """A power of the weights that leaves a tenth of the draws effective."""
    for _ in range(6):
        if 10 * _effective(weights) >= len(weights):
            break
        weights = weights**0.7 / np.sum(weights**0.7)
    return weights


def _sampled(weigher: Weigher, proposal: Proposal, most: float, rng: np.random.Generator) -> Sample | str:
    """Draws are added until their errors keep the promise. If many more are needed, the proposal is first refitted."""
    problem, count, has_restarted = weigher.problem, float(FIRST_DRAWS), False
    batches: list[tuple[Cloud, Array, Array]] = []
    while True:
        cloud = proposal.draw(2 * int(count / 2), rng)
        log_weights, coefficients = weigher.log_weights(cloud, proposal, rng)
        batches.append((cloud, log_weights, problem.on_user_scale(coefficients, cloud.hs)))
        log_weights, points = (np.concatenate([batch[k] for batch in batches]) for k in (1, 2))
        weights, total = _normalised(log_weights), len(log_weights)
        points[weights < 1e-300] = points[weights.argmax()]
        farthest = np.zeros(total)
        errors = weighted_errors(np.ascontiguousarray(points.T), weights, TAILS[0], 0, farthest)
        effective = _effective(weights)
        k = max(pareto_k(weights), pareto_k(weights * farthest))
        # A heavy tail that the draws have yet to meet would make the errors too small.
        growth = max(growth_needed(errors * (1 + 2 * float(np.clip(k - 0.4, 0, 1)))), FEWEST_EFFECTIVE / effective)
        summary = f"{effective:.0f} effective draws of {total}, Pareto k {k:.2f}"
        is_heavy = not k <= MOST_PARETO_K and effective < total / 3
        if growth <= 1 and not is_heavy:
            break
        if (growth > 3 or is_heavy) and not has_restarted:
            cloud = Cloud(*map(np.concatenate, zip(*(batch[0] for batch in batches), strict=True)))
            proposal, has_restarted = proposal.matched(cloud, _tempered(weights)), True
            batches, count = batches if effective > total / 3 else [], min(2 * FIRST_DRAWS, most)
        elif max(growth, 2 * is_heavy) * total > most:
            return f"importance weights are too uneven ({summary})"
        else:
            count = (min(padded_growth(max(growth, 2 * is_heavy)), 4) - 1) * total

    cloud = Cloud(*map(np.concatenate, zip(*(batch[0] for batch in batches), strict=True)))
    log_mass = log_weights[weights.argmax()] - math.log(weights.max() * total)
    log_evidence = None if problem.log_constant is None else float(log_mass + problem.log_constant)
    kept = np.flatnonzero(weights)
    for work, emulator in weigher.emulated.items():
        summary += f", from a polynomial through {emulator.nodes} {work} that errs by {emulator.error:.1%}"
    answer = Weighted(points[kept], weights[kept], rng.uniform(0.1, 0.9), log_evidence, None)
    return Sample(answer, cloud.at(kept), weigher.rule, summary)
