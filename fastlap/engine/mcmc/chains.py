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
from fastlap._util.threads import thread_pool
from fastlap._util.types import Array
from fastlap.engine.laplace.gradients import Gradients
from fastlap.engine.laplace.improper import refuse_overflow
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.mcmc.metrics import cheapest_root, triangular_root
from fastlap.engine.mcmc.trail import Trail
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import Precision
from fastlap.engine.progress import advance, phase
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError


class Sampler(NamedTuple):
    """A kind of chain, and what it needs. The defaults are safe for any sampler.

    Attributes
    ----------
    step_warmup, metric_warmup
        The iterations of warm-up that it takes to find a step size, and to learn a metric too.
    uses_gradient
        Whether a target that has no gradient must be given one by differences.
    needs_mode
        Whether its moves are built around the mode, which must then be found even if a start and a metric are given.
    always_learns_metric
        Whether warm-up learns a metric even where Laplace's is at hand.
    """

    chain: type[Chain]
    label: str
    step_warmup: int
    metric_warmup: int
    uses_gradient: bool = True
    needs_mode: bool = True
    always_learns_metric: bool = False


# The less far a sampler moves in one iteration, the longer it warms up. The lengths are not critical.
SAMPLERS = {
    "rw": Sampler(RandomWalk, "random-walk Metropolis", 1000, 10_000, uses_gradient=False, needs_mode=False),
    "mala": Sampler(Langevin, "MALA", 500, 3000, needs_mode=False),
    "hmc": Sampler(SplitHamiltonian, "split HMC", 150, 600),
    "nuts": Sampler(NoUTurn, "NUTS", 150, 600, needs_mode=False, always_learns_metric=True),
}
MAX_CHAIN_VALUES = 2**33  # that a run may store: 64 GiB
POLL_SECONDS = 0.05  # between looks at the progress bar and at Ctrl-C, which is too short a wait to notice

# A chain on a steep wall sticks. So its start is drawn in until the target is at most dim + START_SLACK nats below the
# centre; a draw from the Gaussian would be dim / 2 below on average.
START_SLACK = 10
START_SHRINKAGES = (*0.7 ** np.arange(60), 0)  # down to 1e-9 sds, and then the centre itself


class Chains:
    """Chains on the model's internal scale. Use it in a `with` block, which ends its threads, and call `use` first.

    The calling thread only waits, so that it can always take Ctrl-C. Chain i has stream i of `seed`, and the chains
    are pooled only at fixed iterations, so the draws do not depend on the number of threads. Given several
    `modes`, each iteration also proposes a jump between them. A `trail` is given the draws since warm-up.
    """

    def __init__(
        self,
        model: Model,
        count: int,
        seed: int,
        threads: int,
        modes: Sequence[LocalGaussian] = (),
        trail: Trail | None = None,
    ) -> None:
        if model.traits.remote:
            raise InferenceError(
                "MCMC would pass over the rows on Dask's workers tens of thousands of times. Fit X.compute() instead, "
                'or use method="laplace".'
            )
        self.model, self.count, self._modes, self._trail = model, count, modes, trail
        self.hmc_slowdown = model.traits.hmc_slowdown  # warm-up may allow more
        self.max_halvings = 0  # of a step of NUTS, from the next `use`
        self._target = model.target(max(1, threads // count))
        self._streams = [
            np.random.Generator(np.random.SFC64(child)) for child in np.random.SeedSequence(seed).spawn(count)
        ]
        self._chains: list[Chain] = []
        self._rooted: Precision | None = None  # the metric whose root is at hand
        self._planned_iterations = self._past_iterations = self._past_evaluations = 0
        self._pool = thread_pool(min(threads, count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for chain in self._chains:
            chain.stop()
        self._pool.shutdown(cancel_futures=True)

    def use(self, method: str, centre: Array, metric: Precision, positions: Array | None) -> None:
        """Go on with this sampler, in coordinates that are whitened by the Gaussian of this centre and precision.

        The chains start from the rows of `positions`, or else from draws of that Gaussian.
        """
        self.reset_counts()
        # Jumps and fresh values of the last coordinates rest on the metric's own triangular root.
        traits = self.model.traits
        must_be_triangular = self.has_jumps or traits.known_shape or traits.independent_coordinates
        metric = metric.triangular() if must_be_triangular else metric
        if metric is not self._rooted:
            self.root, self._rooted = (triangular_root if must_be_triangular else cheapest_root)(metric), metric
        self.method, self.centre, self.metric = method, centre, metric
        self._chains = self._compiled_chains()
        for i, (chain, rng) in enumerate(zip(self._chains, self._streams, strict=True)):
            placed = positions is not None and chain.move_to(self.root.whiten(positions[i] - centre)) > -math.inf
            if not placed:
                _start_near(chain, rng.standard_normal(len(centre)))

    def _compiled_chains(self) -> list[Chain]:
        """One for each stream."""
        traits, target = self.model.traits, self._target
        sampler = SAMPLERS[self.method]
        if sampler.uses_gradient and not target.order:
            target = self._gradients().target
        chains = [sampler.chain(target, self.centre, self.root.compiled, rng.bit_generator) for rng in self._streams]
        for chain in chains:
            chain.independent_coordinates = traits.independent_coordinates
            if isinstance(chain, NoUTurn):
                chain.max_halvings = self.max_halvings
        if self.has_jumps:
            centres = np.array([self.whiten(mode.centre) for mode in self._modes])
            roots = np.array([self.metric.whiten(mode.precision.dense_root().T).T for mode in self._modes])
            for chain in chains:
                chain.jumps = Jumps(centres, roots)
        return chains

    def _gradients(self) -> Gradients:
        return Gradients(self._target, self.model.traits.relative_error, self.metric.conditional_sds())

    @property
    def has_jumps(self) -> bool:
        return len(self._modes) > 1

    def whiten(self, positions: Array) -> Array:
        """The coordinates in which the metric's Gaussian is standard."""
        return self.metric.whiten(positions - self.centre)

    def tune(self, step_size: float | None = None, acceptance: float | None = None) -> None:
        """Set every chain's step size, and the acceptance rate that adaptation aims at. None leaves one as it is."""
        for chain in self._chains:
            if step_size is not None:
                chain.step_size = step_size
            if acceptance is not None:
                chain.target_acceptance = acceptance

    def allow_refits(self) -> None:
        """Until the next `use`, let split HMC fit its own Gaussian as it adapts. One between modes would fit none."""
        for chain in self._chains:
            if isinstance(chain, SplitHamiltonian):
                chain.refits = not self.has_jumps

    def shorten_steps(self, factor: float) -> None:
        """Multiply the step size by this, and count all that came before as warm-up."""
        self.tune(factor * self.step_size)
        self.reset_counts()

    def limit_depth(self, doublings: int) -> None:
        """Cut short the trajectories of NUTS, until the next `use`."""
        for chain in self._chains:
            if isinstance(chain, NoUTurn):
                chain.max_depth = doublings

    def run(self, out: Array, thin: int = 1, adapt: bool = False) -> Array:
        """Fill `out`, of shape (chains, draws, dim), with every thin-th position. Adapted step sizes are averaged.

        It returns the trace, which has a row of statistics from `Chain.run` for each chain and draw.
        """
        phase("Sampling", "iterations")
        trace = np.empty((*out.shape[:2], TRACE_COLUMNS))
        pending = {self._pool.submit(chain.run, out[i], thin, adapt, trace[i]) for i, chain in enumerate(self._chains)}
        while pending:
            finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            advance(self._iterations, max(self._planned_iterations, self._iterations))
        if adapt:
            self.tune(geometric_mean(chain.step_size for chain in self._chains))
        return trace

    def draw(self, out: Array, thin: int = 1) -> Array:
        """`run` without adaptation, and with the draws moved to the user's scale."""
        trace = self.run(out, thin)
        if self._trail:
            self._trail.add(out, trace[..., 0], self.metric)
        for chain in out:
            self.model.to_user_scale(chain)
            refuse_overflow(self.model, chain)
        return trace

    def expect(self, iterations: int) -> None:
        """Tell the progress bar how many more iterations each chain will make."""
        self._planned_iterations = self._iterations + self.count * iterations

    @property
    def step_size(self) -> float:
        return self._chains[0].step_size

    @property
    def evaluations(self) -> int:
        """The calls of the target so far, with those of warm-up."""
        return self._past_evaluations + sum(chain.evaluations for chain in self._chains)

    @property
    def divergent_share(self) -> float:
        """The share of moves that diverged, less those that the edge of the support explains.

        A density often falls steeply just before it ends, so each move that left the support excuses one divergence.
        """
        excess = sum(chain.divergences - chain.undefined for chain in self._chains)
        return max(excess, 0) / sum(chain.transitions for chain in self._chains)

    def log_densities(self, positions: Array) -> Array:
        """The target's value at each row."""
        return self._target.values(np.ascontiguousarray(positions))

    def gradients(self, positions: Array) -> Array:
        """The target's gradient at each row."""
        self._past_evaluations += len(positions)
        return self._gradients().at(positions)

    @property
    def undefined_share(self) -> float:
        """The share of moves that left the support."""
        return sum(chain.undefined for chain in self._chains) / sum(chain.transitions for chain in self._chains)

    @property
    def steps_per_move(self) -> float:
        """The calls of the target for each iteration."""
        return sum(chain.evaluations for chain in self._chains) / sum(chain.transitions for chain in self._chains)

    def reset_counts(self) -> None:
        """Count all that came before as warm-up."""
        if self._trail:
            self._trail.clear()
        self._past_evaluations, self._past_iterations = self.evaluations, self._iterations
        for chain in self._chains:
            chain.acceptance_sum = chain.transitions = chain.evaluations = chain.divergences = chain.undefined = 0

    def result(self, values: Array, trace: Array) -> Draws:
        """The record of the run since the last `reset_counts`, from what `draw` filled and returned."""
        chains = self._chains
        lp, acceptance, evaluations, divergences = np.moveaxis(trace, 2, 0)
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
    """Start at the whitened position z, drawn in until the posterior is not far below the Gaussian there."""
    floor = chain.move_to(np.zeros(len(z))) - len(z) - START_SLACK
    for shrinkage in START_SHRINKAGES:
        if chain.move_to(shrinkage * z) > floor:
            break
