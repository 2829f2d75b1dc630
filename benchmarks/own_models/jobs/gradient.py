"""The log density and its gradient at posterior draws on one core, by fastlap and by stanli, in compiled loops."""

import numpy as np
import stanli
from threadpoolctl import threadpool_limits

import fastlap as fl
from benchmarks.own_models import loops, models, results, rules, stan
from benchmarks.timing import side_by_side

POINTS = 200  # enough that the one call from Python is under 1% of a loop over the quickest gradient
ROUNDS = 7


def measure(name, seed):
    module = models.load(name)
    if not (nuts_runs := results.load("stanli", name)):
        raise SystemExit("The gradients are timed at stanli's draws, so run stanli first.")
    draws = rules.spaced(nuts_runs[0]["draws"], POINTS)

    model = fl.Custom(module.logp, module.x0, args=module.args, bounds=module.bounds)
    if not model.compiled:
        raise SystemExit("The function is not compiled.")
    target, our_points = (
        model.target(threads=1),
        np.array([model.coordinates.bounds.unconstrain("x", x) for x in draws]),
    )
    peer = stanli.Model(**stan.program(name))
    their_points = np.array([stan.unconstrained(peer, x) for x in draws])
    if not np.isfinite([loops.of_target(target, our_points), loops.of_stanli(peer, their_points)]).all():
        raise AssertionError("A posterior draw was rejected, so its gradient would not be timed.")
    with threadpool_limits(1):
        ours, theirs = side_by_side(
            lambda: loops.of_target(target, our_points), lambda: loops.of_stanli(peer, their_points), rounds=ROUNDS
        )
    return {"seconds": ours / POINTS, "peer_seconds": theirs / POINTS}
