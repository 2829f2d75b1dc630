import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastlap._core.targets.priors import GaussianPrior, MultivariateT


def test_a_multivariate_t_on_a_gaussian_that_holds_no_matrix(rng):
    mean, v = rng.normal(size=(2, 3))
    scales = np.array([0.5, 1, 3])
    prior = MultivariateT(4, GaussianPrior(mean, scales, 0, np.empty((0, 3)), None))
    law = stats.multivariate_t(mean, np.diag(scales**-2), df=4)
    value, gradient, hessian = prior(v)
    steps = 1e-5 * np.eye(3)
    assert value == pytest.approx(law.logpdf(v) - law.logpdf(mean))
    assert_allclose(gradient, (law.logpdf(v + steps) - law.logpdf(v - steps)) / 2e-5, atol=1e-7)
    assert_allclose(hessian, [(prior(v + step)[1] - prior(v - step)[1]) / 2e-5 for step in steps], atol=1e-7)
