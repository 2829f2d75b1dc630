"""A set of Markov chains on threads: their start, their warm-up and their draws."""

import math
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Self

import numpy as np

from fastlap._core.chain import Chain
from fastlap._core.samplers import Langevin, RandomWalk, SplitHamiltonian
from fastlap._threads import thread_count
from fastlap._types import Array
from fastlap.inference.progress import Progress
from fastlap.models.base import Model
from fastlap.results.draws import Draws
from fastlap.results.laplace import lower_factor

SAMPLERS: dict[str, type[Chain]] = {"rw": RandomWalk, "mala": Langevin, "hmc": SplitHamiltonian}
DEFAULT_WARMUP = {"rw": 1000, "mala": 500, "hmc": 200}
POLL_SECONDS = 0.05
# Below this many iterations times dimensions, about a millisecond, a second thread does not pay.
SMALL_JOB = 5000


class Chains:
    """Chains whitened by the Gaussian N(centre, factor factor'). Use it in a `with` block, which ends its threads.

    The calling thread only waits, so that it can always take Ctrl-C. Chain i has stream i of `seed`, and warm-up pools
    the chains only at fixed iterations, so the draws do not depend on the number of threads.
    """

    def __init__(
        self,
        model: Model,
        method: str,
        count: int,
        centre: Array,
        factor: Array,
        seed: int,
        threads: int,
        progress: bool | None,
    ) -> None:
        self._model, self._method, self._centre, self._factor = model, method, centre, factor
        self._target = model.target
        self._streams = [np.random.default_rng(child) for child in np.random.SeedSequence(seed).spawn(count)]
        self._chains = [SAMPLERS[method](self._target, stream.bit_generator) for stream in self._streams]
        self._progress, self._planned, self._warmup_evaluations = Progress(progress), 0, 0
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="fastlap")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for chain in self._chains:
            chain.stop()
        self._pool.shutdown(cancel_futures=True)
        self._progress.close()

    @property
    def evaluations(self) -> int:
        return sum(chain.evaluations for chain in self._chains)

    def expect(self, iterations: int) -> None:
        """Tell the progress bar how many more iterations each chain will make."""
        self._planned = sum(chain.progress + iterations for chain in self._chains)

    def start(self, positions: Array | None = None) -> None:
        """At these positions, or else at draws from the Gaussian."""
        if positions is None:
            for chain, stream in zip(self._chains, self._streams, strict=True):
                chain.place(self._centre, self._factor, self._plausible(stream.standard_normal(len(self._centre))))
            return
        for chain, position in zip(self._chains, positions, strict=True):
            if not chain.place(self._centre, self._factor, np.linalg.solve(self._factor, position - self._centre)):
                raise ValueError(f"The log posterior is not finite at init = {position}. Start nearer the mode.")

    def warm_up(self, iterations: int, step_size: float | None = None, refit: bool = True) -> None:
        """Adapt the step size, unless it is given, and between stages refit the Gaussian if that is allowed."""
        if step_size is not None:
            self._set_step_size(step_size)
        refit = refit and self._chains[0].order > 0
        ends = [round(share * iterations) for share in STAGES]
        for start, end in zip([0, *ends], ends, strict=False):
            if end == start:
                continue
            positions, gradients = np.empty((2, len(self._chains), end - start, len(self._centre)))
            self._run(positions, 1, step_size is None, gradients)
            if step_size is None:
                self._set_step_size(math.exp(np.mean([math.log(chain.step_size) for chain in self._chains])))
            if refit and end < iterations:
                self._refit(positions, gradients)
        self._warmup_evaluations = self.evaluations
        for chain in self._chains:
            chain.acceptance_sum = chain.transitions = chain.divergences = 0

    def draw(self, out: Array, thin: int = 1) -> None:
        """Fill `out`, of shape (chains, draws, dim), with every thin-th position."""
        self._run(out, thin, False, None)

    def result(self, values: Array) -> Draws:
        chains = self._chains
        return Draws(
            values=values,
            names=self._model.names,
            method=self._method,
            step_size=chains[0].step_size,
            acceptance_rate=sum(chain.acceptance_sum for chain in chains) / sum(chain.transitions for chain in chains),
            divergences=sum(chain.divergences for chain in chains),
            evaluations=self.evaluations - self._warmup_evaluations,
            warmup_evaluations=self._warmup_evaluations,
        )

    def _run(self, out: Array, thin: int, adapt: bool, gradients: Array | None) -> None:
        pending = {
            self._pool.submit(chain.run, out[i], thin, adapt, None if gradients is None else gradients[i])
            for i, chain in enumerate(self._chains)
        }
        while pending:
            finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            self._progress.update(sum(chain.progress for chain in self._chains), self._planned)

    def _plausible(self, z: Array) -> Array:
        """z, drawn in until the posterior is not far below the Gaussian there: a chain on a steep wall sticks."""
        floor = self._target(self._centre, 0)[0] - len(z) - 10
        for _ in range(60):
            if self._target(self._centre + self._factor @ z, 0)[0] > floor:
                return z
            z = 0.7 * z
        return 0 * z

    def _set_step_size(self, step_size: float) -> None:
        for chain in self._chains:
            chain.step_size = step_size

    def _refit(self, positions: Array, gradients: Array) -> None:
        """Move the Gaussian to the one whose gradient is nearest the posterior's at these draws.

        Its covariance C solves C Cov(gradient) C = Cov(z). A Gaussian posterior has gradient -z, and so gives C = I
        with no sampling noise. The same multiple of I on both sides holds C there in directions that are little seen.
        """
        dim = len(self._centre)
        z = np.linalg.solve(self._factor, (positions.reshape(-1, dim) - self._centre).T).T
        slopes = gradients.reshape(-1, dim)
        spread, steepness = (
            (len(z) * np.cov(a, rowvar=False, bias=True) + SHRINK * dim * np.eye(dim)) for a in (z, slopes)
        )
        root = np.linalg.cholesky(spread)
        values, vectors = np.linalg.eigh(root.T @ steepness @ root)
        root = root @ vectors * values**-0.25
        self._centre = self._centre + self._factor @ (z.mean(axis=0) + root @ (root.T @ slopes.mean(axis=0)))
        self._factor = lower_factor(self._factor @ root)
        self.start(positions[:, -1])


STAGES = (0.25, 0.7, 1.0)
SHRINK = 0.5


def threads_for(threads: int | None, chains: int, work: int) -> int:
    return 1 if threads is None and work < SMALL_JOB else min(thread_count(threads), chains)
