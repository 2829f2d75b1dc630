"""Normal scores for the hyperparameters: coordinates in which their forecast marginals are standard normal."""

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._core.targets.transport import Warped
from fastlap._util.types import Array
from fastlap.bases.rules import grid
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.model.coordinates import Bounds

# The map from a score to the logit of t is tabulated this far out. Beyond, it is linear, in case the forecast is wrong.
STEP, CELLS = 0.25, 26
FINE = 64  # points in each cell of the guide's grid


class Scores:
    """For this log density of t at the guide's nodes. `factor` is a root of the scores' correlation matrix."""

    def __init__(self, guide: Standardisation, log_densities: Array) -> None:
        from scipy.interpolate import PchipInterpolator
        from scipy.special import exprel, logit, ndtr, ndtri

        self._box, self._size = guide.box, guide.size
        widths = [np.gradient(nodes) for nodes in guide.lines]
        masses = np.exp(log_densities - log_densities.max()) * grid(widths).prod(axis=1)
        table, values, log_slopes, of_nodes = masses.reshape([len(w) for w in widths]), [], [], []
        for axis, nodes in enumerate(guide.lines):
            marginal = np.moveaxis(table, axis, 0).reshape(len(nodes), -1).sum(axis=1) / widths[axis]
            t = np.interp(np.arange(FINE * (len(nodes) - 1) + 1) / FINE, np.arange(len(nodes)), nodes)
            density = np.exp(PchipInterpolator(nodes, np.log(marginal + 1e-300))((t[1:] + t[:-1]) / 2))
            cdf = np.append(0, np.cumsum(density * np.diff(t)))
            quantiles = np.interp(ndtr(STEP * (np.arange(CELLS + 2) - (CELLS + 1) / 2)), cdf / cdf[-1], t)
            logits = logit((quantiles - nodes[0]) / (nodes[-1] - nodes[0]))
            logs = np.log(np.diff(logits) / STEP)
            rises = np.append(0, np.cumsum(STEP * np.exp(logs[:-1]) * exprel(np.diff(logs))))
            values.append(rises - rises[CELLS // 2] + logits[CELLS // 2 : CELLS // 2 + 2].mean())
            log_slopes.append(logs)
            of_nodes.append(ndtri(np.clip(cdf[::FINE] / cdf[-1], 0.01, 0.99)))
        self._values, self._log_slopes = np.array(values), np.array(log_slopes)
        cov = np.atleast_2d(np.cov(grid(of_nodes).T, aweights=masses, ddof=0)) + 0.05 * np.eye(len(values))
        self.factor = np.linalg.cholesky(cov) / np.sqrt(np.diagonal(cov))[:, None]

    def around(self, target: Target) -> Target:
        """A target on (z, t), as one on (z, scores)."""
        free = np.full(self._size, np.inf)
        bounds = Bounds(np.append(-free, self._box.lows), np.append(free, self._box.highs))
        return Warped(bounds.around(target), self._values, self._log_slopes, STEP)

    def to_t(self, scores: Array) -> Array:
        """The same map as in _core/transport.pyx."""
        from scipy.special import exprel

        positions, axes = scores / STEP + CELLS / 2, np.arange(self._box.count)
        cells = np.clip(positions, 0, CELLS).astype(np.intp)
        starts, runs = self._log_slopes[axes, cells], positions - cells
        bends = (self._log_slopes[axes, np.minimum(cells + 1, CELLS)] - starts) * (positions > 0)
        logits = self._values[axes, cells] + STEP * runs * np.exp(starts) * exprel(bends * runs)
        return self._box.bounds.constrain(logits)
