"""Times the prototypes in the manual against their ports."""

import fastlap as fl
from benchmarks.timing import side_by_side
from docs import pages
from fastlap.engine.results.diagnostics import Series

PAGES = [pages.ROOT / "docs" / "guides" / name for name in ("from_other_libraries.md", "kernels.md")]
STEPS = {
    "32 cosines: the prototype, for the mode and 20,000 draws": "run_prototype",
    "1. Kernels": "run_with_kernels",
    "2. `Custom`": "run_custom",
    "3. Built in": "run_built_in",
}


def print_rows(jobs, rounds):
    """A row for each job, with its speed-up over the first."""
    times = side_by_side(*jobs.values(), rounds=rounds)
    for index, (label, seconds) in enumerate(zip(jobs, times, strict=True)):
        speed_up = times[0] / seconds
        print(f"| {label} | {seconds * 1e3:.0f} ms | {f'{speed_up:.{int(speed_up < 10)}f}' if index else ''} |")


def main():
    page = {}
    for path in PAGES:
        list(pages.run(path, page))

    def port():
        return fl.fit(fl.Custom(page["log_posterior"], [30, 10, 5], args=(page["minutes"], page["counts"])), rng=0)

    effective_draws = min(Series(column[None]).ess_bulk() for column in page["metropolis"]().T)
    prototype = f"The decay: Metropolis, to {round(effective_draws, -2):.0f} effective draws"
    print("| Code | Time | Speed-up |\n|---|---|---|")
    print_rows({prototype: page["metropolis"], "The port by one line": port}, rounds=3)
    print_rows({label: page[name] for label, name in STEPS.items()}, rounds=11)


if __name__ == "__main__":
    main()
