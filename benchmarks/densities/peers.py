"""The other estimators. Each takes samples of shape (repeats, n) and gives their densities on a grid, or NaN."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from KDEpy.bw_selection import improved_sheather_jones, silvermans_rule
from scipy import stats

LOGSPLINE = """
shape <- as.integer(commandArgs(TRUE))
samples <- matrix(readBin("samples", "double", shape[1] * shape[2]), shape[2])
grid <- readBin("grid", "double", shape[3])
estimate <- function(x) tryCatch(logspline::dlogspline(grid, logspline::logspline(x)), error = function(e) grid * NaN)
writeBin(c(apply(samples, 2, estimate)), "densities")
"""


def logspline(samples, grid):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        samples.tofile(folder / "samples")
        grid.tofile(folder / "grid")
        (folder / "fit.R").write_text(LOGSPLINE)
        command = ["Rscript", "fit.R", *map(str, (*samples.shape, len(grid)))]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return np.fromfile(folder / "densities").reshape(len(samples), -1)


def kernel_estimator(bandwidth_of):
    """The peer chooses the bandwidth. The sum is direct, so that no peer loses by too coarse an FFT grid."""

    def estimate(x, grid):
        try:
            bandwidth = bandwidth_of(x)
        except ValueError:  # ISJ may find no root
            return grid * np.nan
        cells, counts = np.unique(np.round(x / bandwidth * 50), return_counts=True)
        kernels = np.exp(-np.minimum((grid[:, None] / bandwidth - cells / 50) ** 2 / 2, 700))
        return kernels @ counts / (len(x) * bandwidth * np.sqrt(2 * np.pi))

    return lambda samples, grid: np.array([estimate(x, grid) for x in samples])


PEERS = {
    "gaussian_kde": kernel_estimator(lambda x: np.sqrt(stats.gaussian_kde(x).covariance[0, 0])),
    "KDEpy, ISJ": kernel_estimator(lambda x: improved_sheather_jones(x[:, None])),
    "KDEpy, Silverman": kernel_estimator(lambda x: silvermans_rule(x[:, None])),
    "logspline": logspline,
}
