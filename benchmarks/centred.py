"""Centred hierarchies in NumPy against stanli on the better of two programs. Arguments may choose models.

Both sides are timed in a new process, from the model's text to a checked posterior or to 2500 effective draws. stanli
has its better metric. The exit status is 1 if the target is missed.
"""

import sys

import numpy as np
from scipy.stats import gmean

from benchmarks.compare.targets import print_targets
from benchmarks.own_models import models
from benchmarks.own_models.__main__ import in_new_process

SEEDS = (1, 2, 3)
TIMEOUT = 600
MOST_DENSE = 200  # parameters, past which a dense metric needs far more than Stan's default warm-up
# A run with more than this share of divergent moves has missed a neck, and its draws are of another posterior.
MOST_DIVERGENT = 0.01


def best_stan_run(name):
    metrics = ["diag_e", "dense_e"][: 2 if len(models.load(name).x0) <= MOST_DENSE else 1]
    settings = [[metric, form] for form in ("", "_non_centred") for metric in metrics]
    runs = [(in_new_process("stanli", name, SEEDS[0], setting, TIMEOUT), setting) for setting in settings]
    sound = [(run, setting) for run, setting in runs if run["divergences"] <= MOST_DIVERGENT * len(run["draws"])]
    run, setting = min(sound, key=lambda pair: pair[0]["seconds"])
    others = [in_new_process("stanli", name, seed, setting, TIMEOUT) for seed in SEEDS[1:]]
    return (
        np.median([one["seconds"] for one in [run, *others]]),
        np.vstack([one["draws"] for one in [run, *others]]),
        setting,
    )


def main(*names):
    """The gap is the largest between the two sides' means, in posterior sds."""
    print("| Model | Parameters | Method | fastlap, ms | stanli, ms | Its program | Times as fast | Gap |")
    ratios = []
    for name in names or models.CENTRED:
        theirs, draws, (_, form) = best_stan_run(name)
        runs = [in_new_process("fastlap", name, seed, [], TIMEOUT) for seed in SEEDS]
        own = np.median([run["seconds"] for run in runs])
        gap = max(np.max(np.abs(run["mean"] - draws.mean(axis=0)) / run["sd"]) for run in runs)
        ratios.append(theirs / own)
        cells = [name, draws.shape[1], runs[0]["method"], f"{1e3 * own:.0f}", f"{1e3 * theirs:.0f}"]
        cells += ["non-centred" if form else "centred", f"{ratios[-1]:.1f}", f"{gap:.2f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    mean = gmean(ratios)
    return int(not print_targets([("centred", f"{mean:.1f} times as fast", "geometric mean", "at least 1", mean >= 1)]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
