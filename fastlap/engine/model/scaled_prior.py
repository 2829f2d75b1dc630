"""A Gaussian prior whose scales are unknown, as terms of a joint target."""

from collections.abc import Callable
from operator import methodcaller

from fastlap._core.targets.hyper import EmbeddedPrior
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap.priors.base import Form, Hyper


def plus_prior(
    likelihood: Target,
    hypers: list[Hyper],
    form: Form,
    compile_fixed: Callable[[Form], CompiledPrior] = methodcaller("compile"),
    compile_scaled: Callable[[Form], CompiledPrior] = methodcaller("compile"),
) -> Target:
    """Add a prior to a likelihood whose last coordinates are the `hypers`.

    `form` is that of a prior in which those Hypers still stand. The two functions take the part that no Hyper
    scales, and each part that one does, to the internal scale.
    """
    dim, joint = likelihood.dim, likelihood
    scaled_parts, fixed_part = form.split_by_hyper()
    for hyper, power, rank, part in scaled_parts:
        index = dim - len(hypers) + hypers.index(hyper)
        joint = Penalised(joint, EmbeddedPrior(compile_scaled(part), dim, 0, index, power, rank))
    return Penalised(joint, EmbeddedPrior(compile_fixed(fixed_part), dim))
