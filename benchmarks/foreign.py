"""`from_stan` and `from_pymc` against each library's own sampler. Arguments may choose `stan`, `pymc` and models.

The models are those of `own_models`. Each sampler has its better metric, and is taken to 2500 effective draws. No
compiling is timed. The exit status is 1 if a target is missed.
"""

import sys
import time

import numpy as np
from scipy.stats import gmean

import fastlap as fl
from benchmarks.compare.targets import print_targets
from benchmarks.own_models import models, rules

RUNS = 3
# A third are hierarchical.
NAMES = [*models.NAMES, "counties", "plates", "growth", "item_response"]
FORMS = {"item_response": "_non_centred"}  # on its centred form the peers do not converge


def stan(name):
    import stanli

    from benchmarks.own_models.jobs.stanli import measure
    from benchmarks.own_models.stan import program

    form = FORMS.get(name, "")
    runs = [measure(name, 1, metric, form) for metric in ("diag_e", "dense_e")]
    runs = [run for run in runs if run["effective_draws"] >= rules.MIN_EFFECTIVE_DRAWS]
    source = stanli.bridgestan_model(**{key: value for key, value in program(name, form).items() if key != "fast_math"})
    return fl.from_stan(source), min(runs, key=lambda run: run["seconds"] - run["preparing"])


def pymc(name):
    import pymc as pm

    from benchmarks.own_models import pymc_models
    from benchmarks.own_models.jobs.pymc import measure

    form = FORMS.get(name, "")
    with pm.Model() as source:
        getattr(pymc_models, name + form)(models.load(name))
    return fl.from_pymc(source), measure(name, 1, form)


def race(library, names):
    """The error is the largest gap between the two sides' means, in posterior sds."""
    print(f"| Model | Method | from_{library.__name__}, ms | Its sampler, ms | Times as fast | Gap |")
    ratios = []
    for name in names:
        model, peer = library(name)
        times, theirs = [], peer["seconds"] - peer["preparing"]
        try:
            for seed in range(RUNS):
                start = time.perf_counter()
                post = fl.fit(model, rng=seed, progress=False)
                post.sd, post.interval()
                times.append(time.perf_counter() - start)
        except fl.InferenceError as error:
            print(f"| {name} | {error} |", flush=True)
            ratios.append(np.nan)
            continue
        gap, own = np.max(np.abs(post.mean - peer["parameters"].mean(axis=0)) / post.sd), np.median(times)
        ratios.append(theirs / own)
        cells = [name, post.method, f"{1e3 * own:.0f}", f"{1e3 * theirs:.0f}", f"{ratios[-1]:.1f}", f"{gap:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    label, mean, worst = f"from_{library.__name__}", gmean(ratios), np.min(ratios)
    yield label, f"{mean:.1f} times as fast", "geometric mean", "at least 3", mean >= 3
    yield label, f"{worst:.1f} times as fast", "at worst", "at least 0.5", worst >= 0.5


def main(*words):
    libraries = [one for one in (stan, pymc) if one.__name__ in words] or [stan, pymc]
    names = [name for name in NAMES if name in words] or NAMES
    met = [print_targets(list(race(library, names))) for library in libraries]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
