"""From the unchanged function to the summary of a checked posterior."""

import time

import fastlap as fl
from benchmarks.own_models import models


def measure(name, seed):
    module = models.load(name)
    start = time.perf_counter()
    model = fl.Custom(module.logp, module.x0, args=module.args, bounds=module.bounds)
    posterior = fl.fit(model, rng=seed, progress=False)
    summary = {"mean": posterior.mean, "sd": posterior.sd, "interval": posterior.interval(0.95)}
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "compiled": model.compiled, "method": posterior.method, **summary}
