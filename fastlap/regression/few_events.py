"""Explains a failed fit of censored data whose exact rows are too few to leave a residual.

The columns can then pass through every exact row, and only the censored ones keep sigma from zero. If those allow it,
the density has no bound as sigma falls. Each of them becomes a wall in the neck of that funnel, where chains diverge.
If they do not, the posterior is often easy, so such data are not refused beforehand.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastlap.errors import InferenceError
from fastlap.regression.data.rows import Rows
from fastlap.regression.model.glm import GLM


@contextmanager
def explaining_few_events(model: GLM) -> Iterator[None]:
    """Give this cause and its remedies, if it applies, to an `InferenceError` from a fit of the model."""
    try:
        yield
    except InferenceError as error:
        count = _events_without_residual(model)
        if not count:
            raise
        family = type(model.family).__name__
        message = (
            f"Too few events to infer sigma: the {model.layout.p} coefficients can fit all {count} distinct uncensored "
            "rows exactly, and the censored rows do too little to keep sigma from zero. Use fewer coefficients than "
            f"events, or give sigma: {family}(sigma=...)."
        )
        if not model.traits.proper:
            message += " So few events may also leave coefficients free, which then need a proper prior."
        raise InferenceError(message, error.partial) from error


def _events_without_residual(model: GLM) -> int:
    """The number of distinct exact rows, if sigma is inferred and the columns can fit them all, or else zero."""
    # GLM(...) gives a model of another class for a mixed formula.
    if not (isinstance(model, GLM) and model.family.is_censored and model.family.infers_dispersion):
        return 0
    rows, p = model.parts.likelihood.design.rows, model.layout.p
    if not isinstance(rows, Rows):
        return 0
    exact = np.empty((0, p + 2))
    for _, x, response in rows.chunks():
        chunk = np.column_stack([x.T, response.y, response.offset])
        exact = np.unique(np.vstack([exact, chunk[response.censored == 0]]), axis=0)
        if len(exact) > p:
            return 0
    sizes = np.linalg.norm(exact[:, :p], axis=0)
    is_fitted = len(exact) and np.linalg.matrix_rank(exact[:, :p] / np.where(sizes > 0, sizes, 1)) == len(exact)
    return len(exact) if is_fitted else 0
