import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Fourier, Legendre, Tensor
from fastlap.priors import Hyper, Normal, Roughness, Sobolev

UNIT = (0, 1)
BASES = [
    Cosine(6, UNIT),
    Fourier(6, UNIT),
    Legendre(6, UNIT),
    BSpline(6, UNIT),
    Tensor(BSpline(4, UNIT), Cosine(3, UNIT)),
]
PRIORS = {
    "sobolev": lambda h, size: Sobolev(2, h),
    "roughness": lambda h, size: Roughness(2, h),
    "roughness with trends": lambda h, size: Roughness(2, h, trend_scale=3),
    "scale": lambda h, size: Normal(h, mean=0.3),
    "some precisions": lambda h, size: Normal(precision=[h, 0, 2, *[h] * (size - 3)]),
}


@pytest.mark.parametrize("basis", BASES, ids=repr)
@pytest.mark.parametrize("kind", PRIORS)
def test_a_prior_states_truly_how_its_hyper_scales_it(kind, basis):
    hyper, value = Hyper(0.1, 10), 3.7
    unknown, known = (PRIORS[kind](h, basis.size).form(basis.names, basis) for h in (hyper, value))
    ((found, power, rank, part),), rest = unknown.split_by_hyper()
    assert found is hyper
    assert_allclose(value**power * part.precision + rest.precision, known.precision, atol=1e-9 * known.precision.max())
    assert unknown.log_constant + power * rank / 2 * np.log(value) == pytest.approx(known.log_constant)


@pytest.mark.memory
def test_a_diagonal_prior_takes_no_dense_matrix(rng):
    scales, v = rng.gamma(2, size=3000), rng.normal(size=3000)
    fl.Custom(lambda v: 0.0, [0])  # which imports its modules
    tracemalloc.start()
    value = fl.Custom(lambda v: 0.0, v, prior=Normal(scales)).logp(v)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(stats.norm(0, scales).logpdf(v).sum())
    assert peak < 8 * len(v) ** 2 / 10
