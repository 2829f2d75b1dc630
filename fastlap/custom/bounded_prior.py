"""A prior on a user's coordinates, cut off at their bounds."""

import math

import numpy as np

from fastlap.engine.model.coordinates import Bounds, Coordinates
from fastlap.priors.base import Form, Prior
from fastlap.priors.gaussian_form import GaussianForm


class BoundedPrior:
    """What is left inside the bounds is scaled to integrate to one, so that the evidence has a meaning.

    `form` has any Hypers at the middle of their ranges, and in `joint_form` they still stand. `log_mass` is the log
    probability of the bounds, or zero if the prior is not `proper`.
    """

    def __init__(self, prior: Prior, coordinates: Coordinates) -> None:
        names, bounds = coordinates.names, coordinates.bounds
        self.joint_form = prior.form_above(names, bounds.lows)
        self.form = prior.at_middle().form_above(names, bounds.lows) if prior.hypers else self.joint_form
        _require_mass_free_of_hypers(prior, self.joint_form, bounds)
        log_mass = self.form.log_mass(bounds.lows, bounds.highs) if len(bounds.bounded) else 0.0
        self.proper = self.form.proper and log_mass is not None and math.isfinite(log_mass)
        self.log_mass = log_mass if self.proper and log_mass else 0.0


def _require_mass_free_of_hypers(prior: Prior, form: Form, bounds: Bounds) -> None:
    """A bound at a normal prior's mean cuts off half of it at any scale. Any other cuts off a share that varies."""
    ends = np.array([bounds.lows, bounds.highs])
    off_centre = (np.isfinite(ends) & (ends != form.mean)).any(axis=0)
    if isinstance(form, GaussianForm) and any((scaling.scales & off_centre).any() for scaling in form.scalings):
        raise ValueError(
            f"The bounds cut off a part of prior={prior} that changes with its Hyper. Write that prior "
            "into logp, with its normalising constant, and pass the Hyper in args."
        )
