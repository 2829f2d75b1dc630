"""How often each rung of `fit` answers, and how often it breaks the promise. Arguments: a seed, then kinds to run."""

import sys
import time
from collections import Counter

import numpy as np

import fastlap as fl
from benchmarks.promise import hierarchies, problems, regressions

KINDS = problems.KINDS | regressions.KINDS | hierarchies.KINDS
RUNS = 5
OUTCOMES = ["exact", "skew_laplace", "expectation_propagation", "nested_laplace", "checked_laplace"]
OUTCOMES += ["importance", "mcmc", "error"]


def outcomes(model, exact, rng):
    """The rung, the error as a share of the tolerance, and the seconds. An error is not worth waiting for twice."""
    for _ in range(RUNS):
        start = time.perf_counter()
        try:
            post = fl.fit(model, rng=rng, progress=False)
        except fl.InferenceError:
            yield "error", 0, time.perf_counter() - start
            return
        seconds = time.perf_counter() - start
        yield post.method, exact.error(post), seconds


def row(label, count, results):
    answered, missed = Counter(rung for rung, *_ in results), Counter(rung for rung, error, _ in results if error > 1)
    cells = [f"{answered[rung]}" + f" ({missed[rung]})" * bool(missed[rung]) for rung in OUTCOMES]
    median = 1e3 * np.median([seconds for *_, seconds in results])
    return f"| {label} | {count} | {' | '.join(cells)} | {median:.0f} |"


def main(seed="0", *names):
    print(f"| kind | problems | {' | '.join(OUTCOMES)} | median ms |   (misses in brackets)")
    everything, kinds = [], {kind: count for kind, count in KINDS.items() if not names or kind.__name__ in names}
    for kind, count in kinds.items():
        results = []
        for index in range(count):
            rng = np.random.default_rng([int(seed), list(KINDS).index(kind), index])
            found = list(outcomes(*kind(rng), rng))
            if any(error > 1 or rung == "error" for rung, error, _ in found):
                print(
                    f"  {kind.__name__} {index}:", *(f"{r} {e:.2f}" for r, e, _ in found), file=sys.stderr, flush=True
                )
            results += found
        print(row(kind.__name__.replace("_", " "), count, results), flush=True)
        everything += results
    print(row("all", sum(kinds.values()), everything))
    for rung in OUTCOMES[:-1]:
        print(f"worst error of {rung}: {max((e for r, e, _ in everything if r == rung), default=0):.2f} tolerances")


main(*sys.argv[1:])
