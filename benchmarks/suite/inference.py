"""Newton's method, the samplers and `density`, as the dimension p and the sample size n grow."""

import numpy as np

import fastlap as fl
from fastlap._core.optimise.newton import maximise
from fastlap.engine.results.diagnostics import Series

from .problems import Job, log_density, two_humps


class Newton(Job):
    params = [["cosine", "spline"], [16, 64, 256], [10**3, 10**6]]
    param_names = ["basis", "p", "n"]

    def setup(self, kind, p, n):
        target = log_density(kind, p, n).target()
        self.job = lambda: maximise(target, np.zeros(p))

    def track_iterations(self, *_):
        return self.job().iterations

    track_iterations.unit = "iterations"


class Sampler(Job):
    params = [["rw", "mala", "hmc", "nuts"], [8, 32, 128], [10**2, 10**5]]
    param_names = ["method", "p", "n"]

    def setup(self, method, p, n):
        model = log_density("cosine", p, n)
        fl.laplace(model)
        self.job = lambda draws=1000: fl.sample(model, method=method, draws=draws, rng=0, threads=1, progress=False)

    def track_evaluations_per_effective_draw(self, method, *_):
        """For the worst coordinate, over values and squares, warm-up included."""
        run = self.job(2000 if method in ("hmc", "nuts") else 20_000)
        columns = np.moveaxis(run.values - run.mean, 2, 0)
        least = min(Series(column**power).ess_mean() for column in columns for power in (1, 2))
        return (run.evaluations + run.warmup_evaluations) / least

    track_evaluations_per_effective_draw.unit = "evaluations"


class Density(Job):
    params = [10**2, 10**4, 10**7]
    param_names = ["n"]

    def setup(self, n):
        x, grid = two_humps(n), np.linspace(0, 1, 200)
        self.job = lambda: fl.density(x, rng=0, progress=False).band(grid)

    def peakmem_process(self, n):
        self.job()
