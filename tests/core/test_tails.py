import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from fastlap._core.importance.tails import axial_log_ratios


@pytest.mark.parametrize(("axes", "draws"), [(1, 1), (7, 300), (3, 0)])
def test_axial_ratios_are_those_of_the_densities(axes, draws, rng, simd_path):
    along, chances = 10 * rng.standard_cauchy((axes, draws)), rng.dirichlet(np.ones(axes))
    terms = np.log(chances)[:, None] + stats.cauchy.logpdf(along, 0, 2.5) - stats.norm.logpdf(along)
    assert_allclose(axial_log_ratios(along, chances, 2.5), special.logsumexp(terms, axis=0), rtol=1e-12, atol=1e-13)
