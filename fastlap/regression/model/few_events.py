"""Explains a failed fit of censored data whose exact rows are too few to leave a residual.

The columns can then pass through every exact row, and only the censored ones keep sigma from zero. If those allow it,
the density has no bound as sigma falls. Each of them becomes a wall in the neck of that funnel, where chains diverge.
If they do not, the posterior is often easy, so such data are not refused beforehand.
"""

import numpy as np

from fastlap.families import Family
from fastlap.regression.data.rows import Rows
from fastlap.regression.model.parts import Parts


def too_few_events(parts: Parts, family: Family, p: int, is_proper: bool) -> str | None:
    """This cause and its remedies, if it applies to a model of p coefficients."""
    count = _events_without_residual(parts, p) if family.is_censored and family.infers_dispersion else 0
    if not count:
        return None
    message = (
        f"Too few events to infer sigma: the {p} coefficients can fit all {count} distinct uncensored rows exactly, "
        "and the censored rows do too little to keep sigma from zero. Use fewer coefficients than events, or give "
        f"sigma: {type(family).__name__}(sigma=...)."
    )
    if not is_proper:
        message += " So few events may also leave coefficients free, which then need a proper prior."
    return message


def _events_without_residual(parts: Parts, p: int) -> int:
    """The number of distinct exact rows, if the p columns can fit them all, or else zero."""
    rows = parts.likelihood.design.rows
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
