"""PyMC builds the model, and nutpie compiles it with empty caches and runs NUTS with the better of its metrics."""

import time

import arviz
import numpy as np
import nutpie
import pymc as pm
from pymc.model.transform.conditioning import remove_value_transforms

from benchmarks.own_models import models, pymc_models, rules

WARMUP = 400  # nutpie's own default
DRAWS = 1000
MORE_DRAWS = 2000  # for a non-centred model, on which fewer leave under 400 effective ones
# nutpie refuses a start at which a slope is exactly zero. Its own jitter, of 1, leaves a chain of the line fit stuck.
JITTER = 0.01


def measure(name, seed, form=""):
    """The `form` "_non_centred" has other parameters than the NumPy function, and so is not compared with that."""
    module = models.load(name)
    start = time.perf_counter()
    with pm.Model() as model:
        getattr(pymc_models, name + form)(module)
    x0 = by_variable(model, module.x0 + np.random.default_rng(seed).uniform(-JITTER, JITTER, len(module.x0)))
    compiled = nutpie.compile_pymc_model(model, initial_points=x0, jitter_rvs=set())
    preparing = time.perf_counter() - start

    names = [variable.name for variable in model.free_RVs]
    runs = [sample(compiled, names, seed, metric, MORE_DRAWS if form else DRAWS) for metric in ("diagonal", "low rank")]
    best = min(runs, key=lambda run: run["seconds"])
    rules.require_converged(best["effective_draws"])
    logp = remove_value_transforms(model).compile_logp(mode="FAST_COMPILE")
    if not form:
        best["density_spread"] = rules.require_same_density(name, lambda v: logp(by_variable(model, v)), best["draws"])
    return best | {"seconds": preparing + best["seconds"], "preparing": preparing, "parameters": best["draws"]}


def by_variable(model, point):
    """A vector of the NumPy function's, as the value of each of the model's variables."""
    shapes = {variable.name: variable.type.shape for variable in model.free_RVs}
    pieces = np.split(point, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1])
    return {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}


def sample(compiled, names, seed, metric, draws):
    start = time.perf_counter()
    trace = nutpie.sample(
        compiled,
        chains=rules.CHAINS,
        cores=rules.CORES,
        tune=WARMUP,
        draws=draws,
        low_rank_modified_mass_matrix=metric == "low rank",
        seed=seed,
        progress_bar=False,
    )
    seconds = time.perf_counter() - start
    effective_draws = min(float(values.min()) for values in arviz.ess(trace, var_names=names).values())
    gradients = [int(stats["n_steps"].sum()) for stats in (trace.warmup_sample_stats, trace.sample_stats)]
    return {
        "seconds": rules.seconds_to_goal(seconds, *gradients, effective_draws),
        "setting": metric,
        "effective_draws": effective_draws,
        "divergences": int(trace.sample_stats["diverging"].sum()),
        "draws": np.hstack([trace.posterior[name].values.reshape(rules.CHAINS * draws, -1) for name in names]),
    }
