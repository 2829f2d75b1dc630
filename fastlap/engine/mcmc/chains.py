"""A set of Markov chains on threads. warmup.py tunes them."""

import math
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from statistics import geometric_mean
from typing import NamedTuple, Self

import numpy as np

from fastlap._core.mcmc.chain import TRACE_COLUMNS, Chain
from fastlap._core.mcmc.jumps import Jumps
from fastlap._core.mcmc.nuts import NoUTurn
from fastlap._core.mcmc.samplers import Langevin, RandomWalk, SplitHamiltonian
from fastlap._core.targets.differences import QuickGradient
from fastlap._util.linalg import conditional_sds
from fastlap._util.threads import thread_pool
from fastlap._util.types import Array
from fastlap.engine.laplace.improper import refuse_overflow
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.model.contract import Model
from fastlap.engine.progress import Progress
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError


class Sampler(NamedTuple):
    """With the iterations that it warms up for: to find a step size, and to learn a metric too."""

    chain: type[Chain]
    label: str
    step_warmup: int
    metric_warmup: int


SAMPLERS = {
    "rw": Sampler(RandomWalk, "random-walk Metropolis", 1000, 10_000),
    "mala": Sampler(Langevin, "MALA", 500, 3000),
    "hmc": Sampler(SplitHamiltonian, "split HMC", 150, 600),
    "nuts": Sampler(NoUTurn, "NUTS", 150, 600),
}
MAX_VALUES = 2**33  # that a run may store: 64 GiB
POLL_SECONDS = 0.05


class Chains:
    """Chains on the model's internal scale. Use it in a `with` block, which ends its threads, and call `use` first.

    The calling thread only waits, so that it can always take Ctrl-C. Chain i has stream i of `seed`, and the chains
    are pooled only at fixed iterations, so the draws do not depend on the number of threads. Given several
    `modes`, each iteration also proposes a jump between them.
    """

    def __init__(
        self,
        model: Model,
        count: int,
        seed: int,
        threads: int,
        progress: bool | None,
        modes: Sequence[LocalGaussian] = (),
    ) -> None:
        if model.traits.remote:
            raise InferenceError(
                "MCMC would pass over the rows on Dask's workers tens of thousands of times. Fit X.compute() instead, "
                'or use method="laplace".'
            )
        self.model, self.count, self._modes = model, count, modes
        self._target = model.target(max(1, threads // count))
        self._streams = [
            np.random.Generator(np.random.SFC64(child)) for child in np.random.SeedSequence(seed).spawn(count)
        ]
        self._chains: list[Chain] = []
        self._progress = Progress(progress)
        self._planned = self._past_iterations = self._past_evaluations = 0
        self._pool = thread_pool(min(threads, count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for chain in self._chains:
            chain.stop()
        self._pool.shutdown(cancel_futures=True)
        self._progress.close()

    def use(self, method: str, centre: Array, factor: Array, positions: Array | None) -> None:
        """Go on with this sampler, whitened by N(centre, factor factor'), from `positions` or from that Gaussian."""
        self.reset_counts()
        self.method, self.centre, self.factor, target = method, centre, factor, self._target
        if method != "rw" and target.order == 0:
            target = QuickGradient(target, self.model.traits.relative_error, conditional_sds(factor))
        self._chains = [SAMPLERS[method].chain(target, centre, factor, rng.bit_generator) for rng in self._streams]
        for i, chain in enumerate(self._chains):
            chain.independent_coordinates = self.model.traits.independent_coordinates
            if len(self._modes) > 1:
                centres = np.linalg.solve(factor, np.transpose([mode.centre - centre for mode in self._modes])).T
                chain.jumps = Jumps(
                    centres, np.linalg.solve(factor, [mode.precision.dense_root() for mode in self._modes])
                )
            if positions is not None and chain.move_to(np.linalg.solve(factor, positions[i] - centre)) > -math.inf:
                continue
            _start_near(chain, self._streams[i].standard_normal(len(centre)))

    def tune(self, step_size: float | None = None, acceptance: float | None = None) -> None:
        for chain in self._chains:
            chain.step_size = step_size or chain.step_size
            chain.target_acceptance = acceptance or chain.target_acceptance

    def run(self, out: Array, thin: int = 1, adapt: bool = False) -> Array:
        """Fill `out`, of shape (chains, draws, dim), with every thin-th position. Adapted step sizes are averaged.

        It returns the same shape of what Chain.run notes of each draw.
        """
        trace = np.empty((*out.shape[:2], TRACE_COLUMNS))
        pending = {self._pool.submit(chain.run, out[i], thin, adapt, trace[i]) for i, chain in enumerate(self._chains)}
        while pending:
            finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            self._progress.update(self._iterations, max(self._planned, self._iterations))
        if adapt:
            self.tune(geometric_mean(chain.step_size for chain in self._chains))
        return trace

    def draw(self, out: Array, thin: int = 1) -> Array:
        """The same on the user's scale."""
        trace = self.run(out, thin)
        for chain in out:
            self.model.to_user_scale(chain)
            refuse_overflow(self.model, chain)
        return trace

    def expect(self, iterations: int) -> None:
        """Tell the progress bar how many more iterations each chain will make."""
        self._planned = self._iterations + self.count * iterations

    @property
    def evaluations(self) -> int:
        return self._past_evaluations + sum(chain.evaluations for chain in self._chains)

    @property
    def divergent_share(self) -> float:
        """Less those that the edge of the support explains: a density often falls steeply just before it ends."""
        excess = sum(chain.divergences - chain.undefined for chain in self._chains)
        return max(excess, 0) / sum(chain.transitions for chain in self._chains)

    def log_densities(self, positions: Array) -> Array:
        return self._target.values(np.ascontiguousarray(positions))

    def reset_counts(self) -> None:
        """What came before counts as warm-up."""
        self._past_evaluations, self._past_iterations = self.evaluations, self._iterations
        for chain in self._chains:
            chain.acceptance_sum = chain.transitions = chain.evaluations = chain.divergences = chain.undefined = 0

    def result(self, values: Array, trace: Array) -> Draws:
        chains, (lp, acceptance, evaluations, divergences) = self._chains, np.moveaxis(trace, 2, 0)
        return Draws(
            values=values,
            names=self.model.coordinates.names,
            method=self.method,
            sampler=SAMPLERS[self.method].label,
            step_size=chains[0].step_size,
            acceptance_rate=sum(chain.acceptance_sum for chain in chains) / sum(chain.transitions for chain in chains),
            divergences=sum(chain.divergences for chain in chains),
            undefined=sum(chain.undefined for chain in chains),
            evaluations=self.evaluations - self._past_evaluations,
            warmup_evaluations=self._past_evaluations,
            notes=self.model.notes(),
            statistics={
                "lp": lp,
                "acceptance_rate": acceptance,
                "n_steps": evaluations.astype(np.int64),
                "diverging": divergences > 0,
                "step_size": np.broadcast_to(chains[0].step_size, lp.shape),
            },
        )

    @property
    def _iterations(self) -> int:
        return self._past_iterations + sum(chain.transitions for chain in self._chains)


def _start_near(chain: Chain, z: Array) -> None:
    """At z, drawn in until the posterior is not far below the Gaussian there: a chain on a steep wall sticks."""
    floor = chain.move_to(0 * z) - len(z) - 10
    for shrink in [*0.7 ** np.arange(60), 0]:
        if chain.move_to(shrink * z) > floor:
            break
