"""The time that emcee would take on the NumPy function, with the best of three moves.

Most of these runs would take minutes. So the calls that a move needs are counted on the Stan program, and a call is
timed in a short run on the NumPy function. Two things are granted to emcee: its walkers start from the posterior, so
it pays for no burn-in, and the function's time is divided among the cores as by a pool that costs nothing.
"""

import math
import time

import emcee
import numpy as np

from benchmarks.own_models import loops, models, results, rules, stan
from fastlap.engine.results.diagnostics import Series

MOVES = {
    "differential evolution": emcee.moves.DEMove,
    "kernel density": emcee.moves.KDEMove,
    "stretch": emcee.moves.StretchMove,
}
# A kernel density estimate from half of the walkers is a poor proposal in many dimensions, and slow to evaluate.
MAX_KERNEL_DENSITY_DIM = 20
MIN_WALKERS = 64
WALKERS_PER_DIM = 3  # emcee asks for at least two
# A count ends when the walkers have run for this many autocorrelation times. Until then the run grows by `GROWTH`.
AUTOCORRELATION_TIMES = 10
GROWTH = 1.5
FIRST_STORED_STEPS = 50
TIMED_SECONDS = 0.2


def measure(name, seed):
    module = models.load(name)
    dim = len(module.x0)
    if not (nuts_runs := results.load("stanli", name)):
        raise SystemExit("emcee starts from stanli's draws, so run stanli first.")
    start = rules.spaced(nuts_runs[0]["draws"], max(MIN_WALKERS, WALKERS_PER_DIM * dim))
    walkers = emcee.State(start, random_state=np.random.RandomState(seed).get_state())
    equivalent, runs = stan.on_users_scale(name), []
    for label, move in MOVES.items():
        if label == "kernel density" and dim > MAX_KERNEL_DENSITY_DIM:
            continue
        seconds_a_call = time_a_call(module, move(), walkers)
        most_calls = min((run["seconds"] for run in runs), default=math.inf) / seconds_a_call
        calls = count_calls(module, equivalent, move(), walkers, most_calls)
        runs.append({"seconds": calls * seconds_a_call, "calls": calls, "setting": label})
    return min(runs, key=lambda run: run["seconds"])


def limits(module):
    """The lower and upper bound of each coordinate."""
    pairs = np.array([pair or (None, None) for pair in module.bounds or [None] * len(module.x0)], dtype=float)
    return np.nan_to_num(pairs[:, 0], nan=-np.inf), np.nan_to_num(pairs[:, 1], nan=np.inf)


def time_a_call(module, move, walkers):
    """The seconds for each call: emcee's own, and one core's share of the function's."""
    lows, highs = limits(module)
    seconds = {"function": 0.0, "wrapped": 0.0}

    def timed_logp(point):
        entered = time.perf_counter()
        inside = np.all((lows < point) & (point < highs))
        called = time.perf_counter()
        value = module.logp(point, *module.args) if inside else -np.inf
        left = time.perf_counter()
        seconds["function"] += left - called
        seconds["wrapped"] += left - entered
        return value

    sampler = emcee.EnsembleSampler(*walkers.coords.shape, timed_logp, moves=move)
    steps = sampler.sample(walkers, iterations=None, store=False)
    next(steps)  # This step also checks and evaluates the start.
    seconds.update(function=0.0, wrapped=0.0)
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TIMED_SECONDS:
        next(steps)
        calls += sampler.nwalkers
    return (elapsed - seconds["wrapped"] + seconds["function"] / rules.CORES) / calls


def count_calls(module, equivalent, move, walkers, most_calls):
    """The calls that give the goal of effective draws, or infinity once they are seen to be more than `most_calls`."""
    lows, highs = limits(module)
    count, dim = walkers.coords.shape

    def log_densities(points):
        inside, values = np.all((lows < points) & (points < highs), axis=1), np.full(len(points), -np.inf)
        values[inside] = loops.of_stanli(equivalent, points[inside])
        return values

    sampler = emcee.EnsembleSampler(count, dim, log_densities, moves=move, vectorize=True)
    thinning = max(1, dim // 4)  # well under the autocorrelation time, which for a random walk is about 3 dim
    stored, state = FIRST_STORED_STEPS, walkers
    while True:
        state = sampler.run_mcmc(state, stored - sampler.iteration, thin_by=thinning)
        effective_draws = min(Series(np.ascontiguousarray(column)).ess_mean() for column in sampler.get_chain().T)
        calls = count * stored * thinning * rules.EFFECTIVE_DRAWS / effective_draws
        if effective_draws >= AUTOCORRELATION_TIMES * count:
            return calls
        if calls > 2 * most_calls:  # A short run's estimate is rough, so only a clear loser is dropped.
            return math.inf
        stored = int(GROWTH * stored)
