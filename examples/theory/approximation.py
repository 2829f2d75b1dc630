"""How fast the posterior nears its Laplace approximation (Spokoiny 2023, section 3). Writes approximation.png."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from study import ROWS, X, density, logistic, panel, smooth_truth

import fastlap as fl

SIZES, REPLICATES, PAIRS, LEVEL = [10**3, 10**4, 10**5, 10**6], 5, 200_000, 0.9
rng = np.random.default_rng(0)


def logistic_errors(n):
    """Draws from Laplace in mirrored pairs, weighted by the exact posterior. The pairs cancel the leading noise."""
    lap, y = logistic(n, rng)
    z = rng.standard_normal((PAIRS, 5)) * np.array([1, -1])[:, None, None]
    points = lap.mode + z @ lap.root.T
    log_ratios = points @ (y @ X) - (points**2).sum(axis=2) / (2 * 2.5**2) + (z**2).sum(axis=2) / 2
    for row in X:
        log_ratios -= n // ROWS * np.logaddexp(0, points @ row)
    ratios = np.exp(log_ratios - log_ratios.max())
    excess = ratios / ratios.mean() - 1
    shift = (excess[..., None] * z).mean(axis=(0, 1))

    def mass_error(center):
        region = fl.theory.credible_ellipsoid(lap, LEVEL, center, rng=rng)
        offset = region.Q @ (region.center - lap.mode)
        return stats.ncx2.cdf(region.radius**2, 5, offset @ offset) + (excess * region.contains(points)).mean() - LEVEL

    tv, symmetric = fl.accuracy(lap, rng=rng).tv, np.abs(excess.mean(axis=0)).mean() / 2
    corrected = np.linalg.norm(np.linalg.solve(lap.root, fl.theory.next_order(lap).mean - lap.mode))
    return tv, symmetric, np.linalg.norm(shift), corrected, mass_error(None), mass_error("mean")


def density_errors(size, kept):
    """A million observations, and a prior under which about `kept` coefficients are free."""
    lap = density(10**6, smooth_truth(3), size, fl.priors.Sobolev(4, kept**8 / 10**6), rng)
    return lap.effective_dimension, fl.accuracy(lap, rng=rng).tv


def replicated(function, settings):
    return np.moveaxis([[function(*setting) for setting in settings] for _ in range(REPLICATES)], 2, 0)


figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
tv, symmetric, shift, corrected, at_mode, at_mean = replicated(logistic_errors, [(n,) for n in SIZES])
panel(axes[0, 0], "TV against n", "n", SIZES, {"all sets": (tv, -0.5), "symmetric sets": (symmetric, -1)})
dimensions, tv = replicated(density_errors, [(64, kept) for kept in (3, 6, 12, 24, 48)])
panel(axes[0, 1], "TV against effective dimension", "p(m)", dimensions.mean(axis=0), {"TV": (tv, 1.5)})
lengths = [16, 32, 64, 128, 256]
tv = replicated(density_errors, [(size, 6) for size in lengths])[1]
panel(axes[0, 2], "TV at effective dimension 6", "p", lengths, {"TV": (tv, 0)})
axes[0, 2].set_ylim(axes[0, 1].get_ylim())
curves = {"exact": (shift, -0.5), "by the next order": (corrected, -0.5)}
panel(axes[1, 0], "Mean to mode, in sds", "n", SIZES, curves)
curves = {"centred at the mode": (at_mode, -1), "centred at the mean": (at_mean, -0.5)}
panel(axes[1, 1], "Error in a 90% ellipsoid's mass", "n", SIZES, curves)
tv = replicated(
    lambda n: [fl.accuracy(density(n, smooth_truth(2), 64, fl.theory.sobolev_prior(n, 4, 2), rng), rng=rng).tv],
    [(n,) for n in SIZES],
)[0]
panel(axes[1, 2], "TV under the rate-optimal prior", "n", SIZES, {"s0 = 2": (tv, -0.2)})
figure.savefig("approximation.png", dpi=80)
