"""From a mixed model to its posterior: importance sampling where the weights vouch for it, and otherwise chains."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.progress import phase
from fastlap.engine.results import wording
from fastlap.engine.results.answers import Answer, Gaussian, Sampled
from fastlap.engine.results.deferred import DeferredEvidence
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.posterior import LazyLaplace, PosteriorData
from fastlap.errors import InferenceError
from fastlap.regression.mixed.chains import run_chains
from fastlap.regression.mixed.expansion import Problem
from fastlap.regression.mixed.importance import importance_sample
from fastlap.regression.mixed.joint import JointDraws, Recipe, draw_count
from fastlap.regression.mixed.laplace import find_mode, gaussian_at
from fastlap.regression.mixed.settling import Settled
from fastlap.regression.results.specification import Specification

NO_EVIDENCE = (
    "Chains give no evidence for a mixed model. `laplace.log_evidence` has Laplace's approximation, unchecked."
)


@dataclass(eq=False)
class MixedData(PosteriorData):
    """All that a `MixedFit` holds. Its `joint` draws are made from their recipe when they are first needed."""

    specification: Specification | None = None
    joint: JointDraws | Recipe | None = None
    straight_parts: list[Array] | None = None  # of the smooths, once they have been found

    @serial_blas
    def joint_draws(self) -> JointDraws:
        assert self.joint is not None
        joint = self.joint = self.joint.draws() if isinstance(self.joint, Recipe) else self.joint
        return joint


def laplace_of(model: UserModel, problem: Problem, settled: Settled, threads: int) -> Laplace:
    return gaussian_at(model, problem, find_mode(problem, settled, threads))


def climb_ladder(
    model: UserModel, problem: Problem, settled: Settled, method: str, seed: int, threads: int
) -> MixedData:
    rng, count = np.random.default_rng([seed, 1]), draw_count(problem.structure.effects)
    laplace: LazyLaplace = partial(_laplace_if_any, model, problem, settled, threads)

    def data(answer: Answer, diagnostics: list[str], joint: JointDraws | Recipe) -> MixedData:
        check = wording.UNCHECKED if method == "laplace" else wording.computed_by(answer.method)
        lines = "\n".join(diagnostics)
        return MixedData(model.names, answer, check, laplace, model.notes(), [], model, joint=joint, diagnostics=lines)

    if method == "laplace":
        phase("Finding the mode")
        mode = find_mode(problem, settled, threads)
        laplace = gaussian_at(model, problem, mode)
        hs = mode.h + _mirrored_normals(rng, count, problem.dim) @ mode.root
        scores = _mirrored_normals(rng, count, problem.structure.fixed)
        recipe = Recipe(problem, mode.terms, hs, scores, None, None, mode.shift, seed, threads)
        return data(Gaussian(laplace, seed), [wording.NO_DIAGNOSTICS], recipe)

    reasons = []
    if method == "auto":
        sample = importance_sample(problem, settled, rng, threads)
        if not isinstance(sample, str):
            totals = sample.answer.weights.cumsum()
            cloud = sample.cloud.at(np.searchsorted(totals[:-1], (np.arange(count) + 0.5) / count))
            recipe = Recipe(
                problem, settled.terms, cloud.hs, cloud.scores, sample.rule, cloud.seeds, 0.0, seed, threads
            )
            return data(sample.answer, [f"Importance sampling{_integrated(problem)}: {sample.description}."], recipe)
        reasons.append(sample)
    try:
        run = run_chains(model, problem, settled, seed, threads)
    except InferenceError as error:
        why = f" MCMC was the last resort, as {reasons[0]}." if reasons else ""
        raise InferenceError(f"{error}{why}", error.partial) from None
    answer = Sampled(run.draws, DeferredEvidence(None if problem.log_constant is None else NO_EVIDENCE))
    return data(answer, [*wording.passed_over(reasons), f"MCMC: {run.description}."], run.joint)


def _laplace_if_any(model: UserModel, problem: Problem, settled: Settled, threads: int) -> Laplace | None:
    try:
        return laplace_of(model, problem, settled, threads)
    except InferenceError:
        return None


def _mirrored_normals(rng: np.random.Generator, count: int, dim: int) -> Array:
    half = rng.standard_normal((count // 2, dim))
    return np.vstack([half, -half])


def _integrated(problem: Problem) -> str:
    if problem.is_exact:
        return ", with all the effects integrated out exactly"
    leaves = problem.structure.leaves
    return f", with the effects of {leaves.name} integrated out by quadrature" if leaves else ""
