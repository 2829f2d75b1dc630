"""The headline figures, each a ratio to a peer in the same run. Exits with 1 if a target is missed."""

import sys

import numpy as np
from threadpoolctl import threadpool_info

import fastlap as fl
from benchmarks.compare import density, kernels, processes, regression, sampling

COMPARISONS = [
    kernels.partitions,
    kernels.robit_gradient,
    kernels.machine_limits,
    regression.logistic_mode,
    regression.checked_fit,
    regression.default_prior,
    regression.two_threads,
    regression.bounds,
    density.densities,
    processes.cold_starts,
    processes.first_posterior,
    processes.memory,
    sampling.custom_mala,
    sampling.effective_draws,  # last, as JAX leaves threads behind
]


def main(*names):
    """The arguments, if any, name the comparisons to run."""
    blas = {
        f"{pool['internal_api']} {pool.get('architecture', '')}" for pool in threadpool_info() if "architecture" in pool
    }
    print(f"SIMD path {fl.kernels.simd_path()}; NumPy {np.__version__} on {', '.join(blas)}")
    all_met = True
    for rows in COMPARISONS:
        for label, result, detail, target, met in rows() if not names or rows.__name__ in names else ():
            print(f"{label:27}{result:22}{detail:50}{target:14}{'met' if met else 'MISSED'}", flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
