"""The gamma variables that are latent in some families, in the form that Miller's approximation takes."""

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.miller import LatentGammas
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family
from fastlap.regression.data.rows import Rows


def latent_gammas(rows: Rows, family: Family, shear: Shear) -> LatentGammas | None:
    """None unless the family mixes over gamma variables, and each row is a whole number of observations."""
    mixing, response = family.gamma_mixing(), rows.response
    if mixing is None or (response.weights % 1).any():
        return None

    def sums(points: Array, shapes: Array, rng: np.random.Generator) -> Array:
        """The sum of lambda - log lambda - 1 for each draw, over latent variables that are drawn given the data."""
        eta = shear.undo(points) @ rows.transposed() + response.offset
        logs = mixing.draw_logs(eta, response, shapes, rng)
        return (np.expm1(logs) - logs).sum(axis=1)

    return LatentGammas(float(response.weights @ response.trials), mixing.shape_per_dispersion, sums)
