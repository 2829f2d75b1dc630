"""A Gaussian prior whose scales are unknown, as terms of a joint target."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlap._core.targets.hyper import Term
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap.priors import Hyper, Prior
from fastlap.priors.base import Form
from fastlap.priors.gaussian import GaussianForm


def plus_prior(
    likelihood: Target,
    hypers: tuple[Hyper, ...],
    prior: Prior,
    form: Form,
    form_of: Callable[[Prior], Form],
    compiled: Callable[[Form, bool], CompiledPrior] = lambda form, _: form.compile(),
) -> Target:
    """The likelihood's last coordinates are the `hypers`. `form` is the prior's with each of its own set to one.

    `compiled` is told whether it has the part that no Hyper scales.
    """
    dim, joint = likelihood.dim, likelihood
    for hyper in prior.hypers:
        # A Hyper multiplies some of the scales by a power of itself, so doubling it shows which, and by what power.
        doubled = form_of(prior.at({hyper: 2.0}))
        assert isinstance(form, GaussianForm)
        assert isinstance(doubled, GaussianForm)
        own = np.flatnonzero((doubled.scales != form.scales) & (form.scales > 0))
        scales = np.zeros(len(form.scales))
        scales[own] = form.scales[own]
        power = round(2 * math.log2(doubled.scales[own[0]] / scales[own[0]])) if len(own) else 0
        part, form = replace(form, scales=scales, rows=form.rows[:0]), replace(form, scales=form.scales - scales)
        index = dim - len(hypers) + hypers.index(hyper)
        joint = Penalised(joint, Term(compiled(part, False), dim, 0, index, power, len(own)))
    return Penalised(joint, Term(compiled(form, True), dim))
