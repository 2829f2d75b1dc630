"""stanli prepares the Stan program and runs NUTS from the same start, with its default warm-up."""

import time

import numpy as np
import stanli

from benchmarks.own_models import models, rules, stan

WARMUP = 1000
DRAWS = 1000


def measure(name, seed, metric, form=""):
    program, x0 = stan.program(name, form), np.array(models.load(name).x0, dtype=float)
    start = time.perf_counter()
    model = stanli.Model(**program)
    prepared = time.perf_counter()
    fit = model.sample(
        chains=rules.CHAINS,
        parallel_chains=rules.CORES,
        warmup=WARMUP,
        samples=DRAWS,
        metric=metric,
        inits=stan.unconstrained(model, x0),
        seed=seed,
        save_warmup=True,
        refresh=0,
    )
    sampled = time.perf_counter()

    gradients = fit["n_leapfrog__"].reshape(rules.CHAINS, -1)
    kept = stanli.Fit(fit.names, fit.draws()[:, WARMUP:], fit.sampler_stats[:, WARMUP:], fit.max_depth, seed)
    effective_draws = kept.summary().ess_bulk.min()
    sampling = rules.seconds_to_goal(
        sampled - prepared, gradients[:, :WARMUP].sum(), gradients[:, WARMUP:].sum(), effective_draws
    )
    draws, plain = np.concatenate(kept.draws()), stan.on_users_scale(name)
    parameters = draws[:, : len(x0)]
    if form:  # the effects come after their standard scores, and take their place
        draws = np.delete(draws, slice(2 * len(x0) - draws.shape[1], len(x0)), axis=1)
    return {
        "seconds": prepared - start + sampling,
        "preparing": prepared - start,
        "setting": metric,
        "effective_draws": effective_draws,
        "divergences": kept.divergences.sum(),
        "density_spread": rules.require_same_density(name, lambda draw: plain.log_prob_grad(draw)[0], draws),
        "draws": draws,
        "parameters": parameters,
    }
