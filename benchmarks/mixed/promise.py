"""How often mixed fits keep the promise. Arguments: a seed, and the problems of each structure.

The references take most of the time, and are kept in build/mixed_references.
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np

import fastlap as fl
from benchmarks.mixed.problems import STRUCTURES, random_problem
from benchmarks.mixed.reference import by_long_run

FOLDER = Path("build/mixed_references")
RUNS = 3
FEWEST_EFFECTIVE = 8000  # with fewer, the reference's own error at an interval's end passes a sixth of the tolerance
LEAST_USABLE = 2000  # a reference with fewer is no better than a fit, and its problem is left out


def reference_of(problem, model, label):
    """A short run is repeated once, at the length that it seems to need."""
    path = FOLDER / f"{label}.pickle"
    if not path.exists():
        reference = by_long_run(model, problem.frame, 6000)
        if reference.effective < FEWEST_EFFECTIVE:
            reference = by_long_run(
                model, problem.frame, int(6000 * min(1.3 * FEWEST_EFFECTIVE / reference.effective, 8))
            )
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(reference))
    return pickle.loads(path.read_bytes())


def row(label, results):
    methods, named, effects, predictors, seconds = zip(*results, strict=True)
    kept = [
        f"{100 * np.mean(np.concatenate(errors) <= 1):.1f}" if sum(map(len, errors)) else ""
        for errors in (effects, predictors)
    ]
    worst = np.array([errors.max() for errors in named])
    cells = [
        label,
        len(results) // RUNS,
        methods.count("importance"),
        methods.count("mcmc"),
        np.sum(worst > 1),
        f"{worst.max():.2f}",
    ]
    return f"| {' | '.join(map(str, [*cells, *kept]))} | {1e3 * np.median(seconds):.0f} |"


def main(seed="0", count="6"):
    print("| structure | problems | importance | mcmc | misses | worst | effects, % | predictions, % | median ms |")
    results = {structure: [] for structure in STRUCTURES}
    for index in range(int(count)):
        for number, structure in enumerate(STRUCTURES):
            rng = np.random.default_rng([int(seed), number, index])
            problem = random_problem(rng, structure)
            reference = reference_of(problem, problem.model(), f"{seed}-{number}-{index}")
            if reference.effective < LEAST_USABLE:
                print(f"  {structure} {index} is left out ({reference.effective:.0f} effective draws)", file=sys.stderr)
                continue
            for _ in range(RUNS):
                start = time.perf_counter()
                fit = fl.fit(problem.model(), rng=rng, progress=False)
                seconds = time.perf_counter() - start
                results[structure].append((fit.method, *reference.errors(fit), seconds))
            runs = [f"{m} {a.max():.2f} {np.mean(c <= 1):.2f} {s:.2f}s" for m, a, _, c, s in results[structure][-RUNS:]]
            quality = f"reference {reference.effective:.0f} {reference.divergent:.2%}"
            print(f"  {structure} {index} {problem.family} ({quality}):", *runs, file=sys.stderr, flush=True)
    for structure, found in results.items():
        print(row(structure, found))
    print(row("all", [one for found in results.values() for one in found]))


if __name__ == "__main__":
    main(*sys.argv[1:])
