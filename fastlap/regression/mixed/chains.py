"""NUTS on all the coordinates of a mixed model, in scores that move with its hyperparameters."""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.mcmc.chains import Chains
from fastlap.engine.mcmc.precise_run import ACCEPTANCES, CHAINS, MAX_EVALUATIONS, MOST_GROWTH, describe
from fastlap.engine.mcmc.shortfall import promise_shortfall
from fastlap.engine.mcmc.warmup import MAX_DIVERGENT_SHARE
from fastlap.engine.model.contract import Model, Traits
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.model.precision import DiagonalPrecision
from fastlap.engine.promise import padded_growth
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError
from fastlap.regression.mixed.expansion import Problem
from fastlap.regression.mixed.joint import JointDraws, draw_count
from fastlap.regression.mixed.laplace import surrogate_root
from fastlap.regression.mixed.settling import Settled
from fastlap.regression.mixed.weighing import Weigher

WARMUP_WINDOWS = (40, 80)  # iterations, after each of which the sds are learnt
LAST_WARMUP = 40
PRIOR_DRAWS = 30  # for which the sds so far count, beside a window's own
FIRST_DRAWS = 600
BLOCK_VALUES = 2**23  # of the scores that are held at once
# Chains are refused if the gradients that they usually need would take more than an hour of one core.
USUAL_GRADIENTS, MOST_NANOSECONDS = 60_000, 3.6e12


class Scores(Model):
    """The posterior of the scores and h."""

    def __init__(self, problem: Problem, settled: Settled) -> None:
        self._target = problem.transported(problem.surrogate(settled.terms))
        self._start = np.append(np.zeros(problem.structure.size), settled.h)
        self.coordinates = Coordinates.plain([""] * len(self._start))
        self.traits = Traits()

    def target(self, threads: int = 1) -> Target:
        return self._target

    def start(self, threads: int = 1) -> Array:
        return self._start

    @property
    def log_constant(self) -> float:
        return 0.0


class Run(NamedTuple):
    draws: Draws
    joint: JointDraws
    description: str


def run_chains(model: Model, problem: Problem, settled: Settled, seed: int, threads: int) -> Run:
    """They run until the coordinates that `model` names keep the promise, with smaller steps if moves diverge."""
    structure, scores = problem.structure, Scores(problem, settled)
    nanoseconds = 3 * structure.factor_nanoseconds + 2 * structure.rows_nanoseconds(1)
    if USUAL_GRADIENTS * nanoseconds > MOST_NANOSECONDS:
        raise InferenceError(
            f"Chains over these {structure.size} effects and coefficients would take about "
            f"{USUAL_GRADIENTS * nanoseconds / 3.6e12:.0f} hours of one core. Fit a sample of the groups, or use "
            "method='laplace', which is unchecked."
        )
    sds = np.append(np.ones(structure.size), np.linalg.norm(surrogate_root(problem, settled, threads), axis=0))
    with Chains(scores, CHAINS, seed, threads) as chains:
        sampler = _Sampler(chains, model, problem, Weigher(problem, settled.terms, threads))
        sampler.warm_up(scores.start(), sds)
        for acceptance in ACCEPTANCES:
            chains.tune(acceptance=acceptance)
            sampler.advance(LAST_WARMUP, adapt=True)
            chains.reset_counts()
            if run := sampler.until_precise(min(MAX_EVALUATIONS, MOST_NANOSECONDS / nanoseconds)):
                return run
    raise InferenceError(
        "The sampler's moves diverge even with small steps, so it may miss a narrow part of the posterior. Use a "
        "tighter prior or scale_prior, or drop the terms that the data say least about."
    )


class _Sampler:
    def __init__(self, chains: Chains, model: Model, problem: Problem, weigher: Weigher) -> None:
        self._chains, self._model, self._problem, self._weigher = chains, model, problem, weigher
        self._dim = chains.model.coordinates.dim
        self._block = max(1, BLOCK_VALUES // (CHAINS * self._dim))

    def warm_up(self, centre: Array, sds: Array) -> None:
        positions, step = None, self._dim**-0.25
        for window in (*WARMUP_WINDOWS, 0):
            self._chains.use("nuts", centre, DiagonalPrecision(sds), positions)
            self._chains.tune(step)
            if not window:
                return
            self.advance(window // 4, adapt=True)
            positions, mean, variance = self.advance(window - window // 4, adapt=True)
            count, step = CHAINS * (window - window // 4), self._chains.step_size
            centre, sds = mean, np.sqrt((count * variance + PRIOR_DRAWS * sds**2) / (count + PRIOR_DRAWS))

    def advance(self, iterations: int, adapt: bool) -> tuple[Array, Array, Array]:
        """The last positions, and the mean and variance of some of those on the way."""
        thin = math.ceil(iterations / self._block)
        out = np.empty((CHAINS, iterations // thin, self._dim))
        self._chains.run(out, thin, adapt)
        return out[:, -1], out.mean(axis=(0, 1)), out.var(axis=(0, 1))

    def until_precise(self, most_evaluations: float) -> Run | None:
        """None as soon as too many moves have diverged."""
        structure, chains = self._problem.structure, self._chains
        named, hs, traces = [], [], []
        effects: list[Array] = []  # of all the chains, at each iteration that is kept
        done, length, every, room = 0, FIRST_DRAWS, 1, draw_count(structure.effects) // CHAINS
        while True:
            chains.expect(length - done)
            while length // every > 2 * room:  # the effects of every so many iterations are kept
                effects, every = effects[::2], 2 * every
            while done < length:
                out = np.empty((CHAINS, min(self._block, length - done, FIRST_DRAWS // 3 + done), self._dim))
                traces.append(chains.run(out))
                if chains.divergent_share > MAX_DIVERGENT_SHARE * max(1, FIRST_DRAWS / (done + out.shape[1])):
                    return None
                z, h = (np.ascontiguousarray(part) for part in np.hsplit(out.reshape(-1, self._dim), [structure.size]))
                latent = np.empty_like(z)
                self._weigher.complete(h, z, latent)
                named.append(
                    self._problem.on_user_scale(latent[:, structure.effects :], h).reshape(CHAINS, out.shape[1], -1)
                )
                hs.append(h.reshape(CHAINS, out.shape[1], -1))
                by_iteration = latent.reshape(CHAINS, out.shape[1], -1).swapaxes(0, 1)
                effects += list(by_iteration[-done % every :: every, :, : structure.effects].astype(np.float32))
                done += out.shape[1]
            run = chains.result(np.concatenate(named, axis=1), np.concatenate(traces, axis=1))
            run.names, run.notes = self._model.coordinates.names, self._model.notes()
            growth, cause = promise_shortfall(self._model, [], run)
            if growth <= 1:
                break
            if growth * run.evaluations > 4 * most_evaluations or run.evaluations > most_evaluations:
                raise InferenceError(f"MCMC did not reach the promised accuracy: {cause()}", run)
            length = int(min(padded_growth(growth), MOST_GROWTH) * length)

        def kept(values: Array) -> Array:
            return values[:, ::every].swapaxes(0, 1).reshape(-1, values.shape[2])

        parameters = kept(np.concatenate(hs, axis=1))[:, : self._problem.scales.dim]
        joint = JointDraws.of(
            self._problem, kept(run.values), parameters, np.ascontiguousarray(np.concatenate(effects).T)
        )
        return Run(run, joint, describe(run))
