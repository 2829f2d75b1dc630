"""Each family's distribution function, against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from families.test_families import LAWS


@pytest.mark.parametrize("case", LAWS)
def test_both_tails_keep_their_digits(case, rng):
    family, law = fl.families.as_family(LAWS[case][0]), LAWS[case][1]
    trials = rng.integers(1, 9, 300) if family.takes_trials else np.ones(300, int)
    y = law(rng.normal(size=300), trials, 2.0).rvs(random_state=rng).astype(float)
    eta = 2 * rng.normal(size=300)  # which has nothing to do with y, so that many are far out
    parameters = np.nan_to_num(family.known_parameters, nan=np.log(2.0))
    expected = law(eta, trials, 2.0)
    assert family.discrete == hasattr(expected.dist, "logpmf")
    for at in (y, y - 1) if family.discrete else (y,):
        assert_allclose(family.cdf(at, eta, trials, parameters), expected.cdf(at), rtol=1e-6)
        assert_allclose(family.cdf(at, eta, trials, parameters, upper=True), expected.sf(at), rtol=1e-6)
