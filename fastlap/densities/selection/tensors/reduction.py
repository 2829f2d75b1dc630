"""Makes a joint density quick to sample: fewer combinations of its terms, and a firmer prior far from the data."""

import math

import numpy as np

from fastlap._util.linalg import inverse
from fastlap.bases.combined import Combined
from fastlap.bases.rules import grid
from fastlap.densities.selection.smoothness.averaging import Blend
from fastlap.densities.selection.smoothness.evidence import Setting

LEAST_INFORMATION = 0.03  # as a share of the prior's precision, for a combination to be kept
MAX_COMBINATIONS = 240
# Far from the data, the sd of the log density is held to this many nats, or to this share of the way up to a level at
# which an observation would have been expected.
FREE_SD, SHARE_OF_DEPTH = 3.0, 0.22
PROBES, TAMING_ROUNDS = 2000, 12


def reduced(setting: Setting) -> Setting:
    """The same fit on the combinations that the data inform, and those that the mode and its shifts lie along.

    The rest would stay as the prior has them, add little to any band where there are data, and slow every draw.
    """
    likelihood, sds = setting.likelihood, np.diagonal(setting.precision()) ** -0.5
    information, vectors = np.linalg.eigh(-likelihood.target(setting.mode, 2)[2] * np.outer(sds, sds))
    kept = vectors[:, -int(np.clip((information > LEAST_INFORMATION).sum(), 1, MAX_COMBINATIONS)) :][:, ::-1]
    needed = np.column_stack([setting.mode, setting.shifts()]) / sds[:, None]
    others, sizes, _ = np.linalg.svd(needed - kept @ (kept.T @ needed), full_matrices=False)
    directions = np.hstack([kept, others[:, sizes > 1e-6]])
    combinations, coordinates = sds[:, None] * directions, directions.T @ needed
    return setting._replace(
        likelihood=likelihood.recombined(Combined(likelihood.basis, combinations), combinations),
        precision=lambda: np.eye(len(coordinates)),
        mode=coordinates[:, 0].copy(),
        shifts=lambda: coordinates[:, 1:],
    )


def tamed(blend: Blend) -> Blend:
    """With the prior tightened where there are no data, in combinations that it makes independent.

    Left alone, the log density in an empty corner swings by hundreds of nats until it meets the likelihood's wall, and
    a sampler needs as many steps for each draw. The extra precision at each probe is scaled until its sd is allowed.
    """
    likelihood, basis = blend.likelihood, blend.likelihood.basis
    assert isinstance(basis, Combined)
    phi, mean, cov = likelihood.partition(blend.mode, 2)
    dimensions = basis.axis.dimensions
    table = basis.at(grid([np.linspace(0, 1, round(PROBES ** (1 / dimensions)))] * dimensions))
    depths = phi - table @ blend.mode - math.log(likelihood.total / basis.inner.size)
    table, allowed = table[depths > 0] - mean, np.maximum(FREE_SD, SHARE_OF_DEPTH * depths[depths > 0]) ** 2
    precision, amounts = blend.rows.T @ blend.rows, 0.01 / allowed
    for _ in range(TAMING_ROUNDS):
        variances = (table @ inverse(likelihood.total * cov + precision + table.T * amounts @ table) * table).sum(
            axis=1
        )
        amounts *= variances / allowed
    root = np.linalg.cholesky(precision + table.T * amounts @ table).T
    combinations = np.linalg.inv(root)
    likelihood = likelihood.recombined(Combined(basis.inner, basis.combinations @ combinations), combinations)
    return blend._replace(likelihood=likelihood, mode=root @ blend.mode, rows=np.eye(basis.size))
