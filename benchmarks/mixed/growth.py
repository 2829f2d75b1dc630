"""Time and peak memory of checked fits with one grouping, as its rows and its levels grow."""

import time
import tracemalloc

from benchmarks.mixed.data import grouped
from benchmarks.mixed.speed import fitted

SIZES = [(100_000, 1000), (1_000_000, 1000), (100_000, 10_000), (1_000_000, 100_000)]


def measured(job):
    """Its result, its seconds, and the most MB that have been in use."""
    start = time.perf_counter()
    result = job()
    return result, f"{time.perf_counter() - start:.2f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"


def main():
    print("| Family | Rows | Levels | Method | Fit, s | MB | `random_effects`, s | MB |")
    for family in "gaussian", "binomial":
        fitted(grouped(1000, 100, family), 0)
        for rows, levels in SIZES:
            case = grouped(rows, levels, family)
            tracemalloc.start()
            fit, *of_fit = measured(lambda case=case: fitted(case, 0))
            cells = [family, f"{rows:,}", f"{levels:,}", fit.method, *of_fit, *measured(fit.random_effects)[1:]]
            tracemalloc.stop()
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
