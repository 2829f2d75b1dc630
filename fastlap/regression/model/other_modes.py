"""Where to look for a regression's other modes."""

from fastlap._core.optimise.newton import maximise
from fastlap._util.types import Array
from fastlap.priors import Flat
from fastlap.regression.model.parts import Parts

# The likelihood's maximum is only a start, so it need not be found well, and it may not exist. Neither is critical.
ROUGH_DECREMENT = 0.01
MOST_NEWTON_STEPS = 20
# Further starts add these to the log dispersion, which multiplies it by about 20 and 3000. The dispersion that would
# explain a misfit can be of any size, and Newton's method does the rest.
LOG_DISPERSION_STEPS = (3, 8)


def other_starts(parts: Parts, threads: int) -> list[Array]:
    """Where the prior and the data conflict, each has a mode. The prior's may blame the misfit on the noise."""
    if parts.prior.default:  # which yields to the data
        return []
    by_prior = parts.point(parts.prior.to_internal(parts.prior.form.mean))
    flat = parts.with_prior(Flat())
    by_data = maximise(
        flat.target(threads), flat.start(threads), tolerance=ROUGH_DECREMENT, max_iterations=MOST_NEWTON_STEPS
    )
    starts = [by_prior, by_data.point]
    if parts.dispersion.names:
        for step in LOG_DISPERSION_STEPS:
            noisier = by_prior.copy()
            noisier[parts.data.layout.p] += step
            starts.append(noisier)
    return starts
