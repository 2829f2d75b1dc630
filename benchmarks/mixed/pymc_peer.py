"""A mixed model in PyMC, in its non-centred form and under the same priors, as nutpie samples it."""

import time

import arviz
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from benchmarks.mixed.reference import Written

DRAWS, WARMUP, CHAINS = 500, 300, 4


def written_in_pymc(model, frame):
    written, response = Written(model, frame), model.response
    forms = iter(model.problem.scales.forms)
    with pm.Model() as built:
        whitened = pm.Normal("coefficients", shape=written.X.shape[1])
        eta = written.X @ (written.prior_mean + np.linalg.inv(written.prior_root) @ whitened)
        for k, block in enumerate(written.blocks):
            sds = pm.Exponential(f"sd {k}", [next(forms).rate for _ in range(block.width)])
            scores = pm.Normal(f"scores {k}", shape=(block.width, block.levels))
            if block.width == 2:  # LKJ(2) is then a beta
                r = 2 * pm.Beta(f"correlation {k}", 2, 2) - 1
                scores = pt.stack([scores[0], r * scores[0] + pt.sqrt(1 - r * r) * scores[1]])
            for j in range(block.width):
                eta += (block.columns[:, j] - block.centres[j]) * (sds[j] * scores[j])[block.codes]
        if model.family.name == "gaussian":
            pm.Normal("y", eta, pm.Exponential("sigma", written.parameters[0].prior.b), observed=response.y)
        elif model.family.name == "poisson":
            pm.Poisson("y", pt.exp(eta), observed=response.y)
        elif response.trials.max() > 1:
            pm.Binomial("y", response.trials, logit_p=eta, observed=response.y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=response.y)
    return built


def seconds_per_effective_draw(model, frame):
    """Of the worst coefficient or sd. It leaves out compiling, and the warm-up's share of the iterations."""
    compiled = nutpie.compile_pymc_model(written_in_pymc(model, frame))
    start = time.perf_counter()
    trace = nutpie.sample(compiled, draws=DRAWS, tune=WARMUP, chains=CHAINS, seed=0, progress_bar=False)
    seconds = time.perf_counter() - start
    steps, in_warmup = (float(group.n_steps.sum()) for group in (trace.sample_stats, trace.warmup_sample_stats))
    names = [name for name in trace.posterior.data_vars if not name.startswith("scores")]
    return seconds * steps / (steps + in_warmup) / float(arviz.ess(trace, var_names=names).to_array().min())
