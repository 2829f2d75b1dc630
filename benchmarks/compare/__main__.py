"""The headline figures, each a ratio to a peer in the same run. Exits with 1 if a target is missed."""

import sys

import numpy as np
from threadpoolctl import threadpool_info

import fastlap as fl
from benchmarks.compare import density, kernel_grid, kernels, processes, regression, sampling
from benchmarks.compare.grid.run import regression_grid
from benchmarks.compare.targets import print_targets

COMPARISONS = [
    regression_grid,  # first, as it forks, which is not safe once a peer has used OpenMP
    kernels.partitions,
    kernel_grid.dense_kernels,
    kernel_grid.basis_kernels,
    kernel_grid.minimisers,
    kernels.robit_gradient,
    kernels.machine_limits,
    regression.logistic_mode,
    regression.checked_fit,
    regression.default_prior,
    regression.two_threads,
    regression.bounds,
    density.small_densities,
    density.large_densities,
    density.joint_densities,
    density.queries,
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
    met = [print_targets(rows()) for rows in COMPARISONS if not names or rows.__name__ in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
