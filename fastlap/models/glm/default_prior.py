"""The prior of a GLM that is given none."""

import numpy as np

from fastlap.models.glm.layout import Layout
from fastlap.priors import Normal

DEFAULT_SCALE = 2.5


class ScaledNormal(Normal):
    """The default prior. It is set from the data's own units, so that the fit does not depend on them."""

    def __init__(self, layout: Layout, level: float, unit: float) -> None:
        sizes = np.where(
            layout.spreads > 1e-7 * np.abs(layout.means - layout.shifts), layout.spreads, np.abs(layout.means)
        )
        sizes, mean = np.where(sizes > 0, sizes, 1), np.zeros(layout.p)
        if layout.intercept is not None:
            sizes[layout.intercept], mean[layout.intercept] = abs(layout.constant), level / layout.constant
            self.centres = layout.means
        super().__init__(DEFAULT_SCALE * unit / sizes, mean=mean)

    def __repr__(self) -> str:
        where = "" if self.centres is None else "; the intercept's is for the predictors at their means"
        return f"{super().__repr__()}, scaled to the data{where}"
