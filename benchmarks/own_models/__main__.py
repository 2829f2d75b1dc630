"""Users' own models against stanli, PyMC and emcee: `python -m benchmarks.own_models [jobs] [models]`.

The jobs are stanli, fastlap, gradient, glm, emcee and pymc. With none named all are run, and with no model named all
are taken. Each result is saved in build/own_models as it comes, and the tables at the end are made from all that is
there. `report` prints them and runs nothing. The exit status is 1 if a target is missed or not measured.
"""

import argparse
import compileall
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fastlap as fl
from benchmarks.own_models import models, report, results, rules

JOBS = ["stanli", "fastlap", "gradient", "glm", "emcee", "pymc"]  # gradient and emcee start from stanli's draws
SETTINGS = {"stanli": [["diag_e"], ["dense_e"]]}
# These jobs time a single cold call, and so are repeated if that is quick. The others time many calls, or compile.
REPEATED = ["stanli", "fastlap"]
MAX_REPEATED_SECONDS = 2


def in_new_process(job, name, seed, setting, timeout):
    """One measurement, with an empty folder for whatever PyTensor and Numba compile."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "result.pickle"
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": folder}
        command = [sys.executable, "-m", f"{__package__}.jobs", str(output), job, name, str(seed), *setting]
        subprocess.run(command, env=os.environ | caches, check=True, capture_output=True, text=True, timeout=timeout)
        return pickle.loads(output.read_bytes())


def measure(job, name, repeats, timeout):
    """Run each setting once, and then the best one again with other seeds."""
    runs = [in_new_process(job, name, 1, setting, timeout) for setting in SETTINGS.get(job, [[]])]
    if job in SETTINGS:  # one that has not converged has lost, and its draws are no reference
        rules.require_converged(max(run["effective_draws"] for run in runs))
        runs = [run for run in runs if run["effective_draws"] >= rules.MIN_EFFECTIVE_DRAWS]
    (best,) = report.best_runs(runs)
    if job in REPEATED and best["seconds"] < MAX_REPEATED_SECONDS:
        setting = [best["setting"]] if job in SETTINGS else []
        runs += [in_new_process(job, name, seed, setting, timeout) for seed in range(2, repeats + 1)]
    return runs


def run(job, name, repeats, timeout):
    """Measure and save one result, and print a line on it. A failure leaves no older result in its place."""
    results.path(job, name).unlink(missing_ok=True)
    start = time.perf_counter()
    try:
        runs = measure(job, name, repeats, timeout)
    except subprocess.CalledProcessError as error:
        outcome = f"FAILED with exit status {error.returncode}:\n{error.stderr.strip()}"
    except subprocess.TimeoutExpired:
        outcome = f"FAILED: no answer in {timeout:g} s"
    else:
        results.save(job, name, runs)
        details = report.best_runs(runs)[0] | {"seconds": report.seconds(job, name)}
        outcome = ", ".join(
            f"{field} {value:.4g}" if isinstance(value, float) else f"{field} {value}"
            for field, value in details.items()
            if not getattr(value, "ndim", 0)
        )
    print(f"{job:9}{name:18}[{time.perf_counter() - start:3.0f} s] {outcome}", file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="job or model")
    parser.add_argument("--repeats", type=int, default=3, help="processes for each quick timing (default 3)")
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed to one process (default 300)")
    options = parser.parse_args()
    known = [*JOBS, "report", *models.NAMES]
    if unknown := [word for word in options.words if word not in known]:
        parser.error(f"{', '.join(unknown)} is neither a job nor a model. Choose from {', '.join(known)}.")
    names = [name for name in models.NAMES if name in options.words] or models.NAMES
    jobs = [] if "report" in options.words else [job for job in JOBS if job in options.words] or JOBS
    # An installed package, as each peer is, has its bytecode. A checkout may not.
    compileall.compile_dir(Path(fl.__file__).parent, quiet=1)
    for job in jobs:
        for name in report.SPELLINGS if job == "glm" else names:
            run(job, name, options.repeats, options.timeout)
    return 0 if report.report(names) else 1


if __name__ == "__main__":
    sys.exit(main())
