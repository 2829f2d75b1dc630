"""A set of Markov chains on threads: their start, their warm-up and their draws."""

import math
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from statistics import geometric_mean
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
DEFAULT_WARMUP = {"rw": 1000, "mala": 500, "hmc": 150}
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
        self._names, self._method = model.names, method
        self._streams = [np.random.default_rng(child) for child in np.random.SeedSequence(seed).spawn(count)]
        self._target = model.target
        self._whiten(centre, factor)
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
            for chain, rng in zip(self._chains, self._streams, strict=True):
                _start_near(chain, rng.standard_normal(len(self._centre)))
            return
        for chain, position in zip(self._chains, positions, strict=True):
            if chain.move_to(np.linalg.solve(self._factor, position - self._centre)) == -math.inf:
                raise ValueError(f"The log posterior is not finite at init = {position}. Start nearer the mode.")

    def warm_up(self, iterations: int, step_size: float | None = None) -> None:
        """Unless a step size is given, each chain adapts one, and all go on with their geometric mean."""
        if step_size is None:
            self._in_threads(lambda _, chain: chain.adapt(iterations))
        chosen = step_size or geometric_mean(chain.step_size for chain in self._chains)
        for chain in self._chains:
            chain.step_size = chosen
        if step_size is not None:
            self.draw(np.empty((len(self._chains), 1, len(self._centre))), thin=iterations)
        self._warmup_evaluations = self.evaluations
        for chain in self._chains:
            chain.acceptance_sum = chain.transitions = chain.divergences = 0

    def widen(self, values: Array) -> None:
        """Centre the Gaussian on these draws and stretch it wherever they spread much further. Warm up again after.

        Where the mode rests against a wall, the curvature there says little of how far the posterior reaches.
        """
        pooled = values.reshape(-1, len(self._centre))
        centre = pooled.mean(axis=0)
        variances, directions = np.linalg.eigh(
            np.atleast_2d(np.cov(np.linalg.solve(self._factor, (pooled - centre).T)))
        )
        stretched = self._factor @ directions * np.sqrt(np.where(variances > 2, variances, 1))
        step_size, spent = self._chains[0].step_size, [(chain.evaluations, chain.progress) for chain in self._chains]
        self._whiten(centre, lower_factor(stretched))
        for chain, (evaluations, progress) in zip(self._chains, spent, strict=True):
            chain.step_size, chain.evaluations, chain.progress = step_size, evaluations, progress
        self.start(values[:, -1])

    def draw(self, out: Array, thin: int = 1) -> None:
        """Fill `out`, of shape (chains, draws, dim), with every thin-th position."""
        self._in_threads(lambda i, chain: chain.run(out[i], thin))

    def result(self, values: Array) -> Draws:
        chains = self._chains
        return Draws(
            values=values,
            names=self._names,
            method=self._method,
            step_size=chains[0].step_size,
            acceptance_rate=sum(chain.acceptance_sum for chain in chains) / sum(chain.transitions for chain in chains),
            divergences=sum(chain.divergences for chain in chains),
            evaluations=self.evaluations - self._warmup_evaluations,
            warmup_evaluations=self._warmup_evaluations,
        )

    def _whiten(self, centre: Array, factor: Array) -> None:
        self._centre, self._factor = centre, factor
        self._chains = [
            SAMPLERS[self._method](self._target, centre, factor, rng.bit_generator) for rng in self._streams
        ]

    def _in_threads(self, job: Callable[[int, Chain], None]) -> None:
        pending = {self._pool.submit(job, i, chain) for i, chain in enumerate(self._chains)}
        while pending:
            finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            self._progress.update(sum(chain.progress for chain in self._chains), self._planned)


def _start_near(chain: Chain, z: Array) -> None:
    """At z, drawn in until the posterior is not far below the Gaussian there: a chain on a steep wall sticks."""
    floor = chain.move_to(0 * z) - len(z) - 10
    for shrink in [*0.7 ** np.arange(60), 0]:
        if chain.move_to(shrink * z) > floor:
            break


def threads_for(threads: int | None, chains: int, work: int) -> int:
    return 1 if threads is None and work < SMALL_JOB else min(thread_count(threads), chains)
