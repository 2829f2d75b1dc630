"""What every peer is held to."""

import numpy as np

from benchmarks.own_models import models

CORES = 2
CHAINS = 4
EFFECTIVE_DRAWS = 2500
# Stan's own diagnosis asks for 100 for each chain. A run with fewer may have a stuck chain, and cannot be scaled up.
MIN_EFFECTIVE_DRAWS = 100 * CHAINS

# Two log densities are the same if their difference varies by less than this over posterior draws, which changes no
# probability by more than 1%. The ODE solvers need the room; the other models agree to rounding error.
SAME_DENSITY = 0.01
COMPARED_DRAWS = 10


def seconds_to_goal(seconds, warmup_gradients, sampling_gradients, effective_draws):
    """The time that a run would take with its warm-up in full, and with sampling as long as the goal needs.

    The time is shared between the two phases by their counts of gradients.
    """
    needed = warmup_gradients + sampling_gradients * EFFECTIVE_DRAWS / effective_draws
    return seconds * needed / (warmup_gradients + sampling_gradients)


def require_converged(effective_draws):
    if not effective_draws >= MIN_EFFECTIVE_DRAWS:
        raise AssertionError(f"The peer has not converged: it has {effective_draws:.0f} effective draws.")


def spaced(draws, count):
    """This many rows, from all along the draws."""
    return draws[np.linspace(0, len(draws) - 1, count).astype(int)]


def require_same_density(name, log_density, draws):
    """Raise unless a peer's log density is the NumPy function plus a constant. Return their difference's range."""
    module = models.load(name)
    spread = np.ptp([log_density(draw) - module.logp(draw, *module.args) for draw in spaced(draws, COMPARED_DRAWS)])
    if not spread < SAME_DENSITY:
        raise AssertionError(f"The peer's {name} is another posterior: the difference varies by {spread:.3g}.")
    return spread
