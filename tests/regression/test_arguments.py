"""The ways in which a regression's data and family may be given."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlap as fl

TABLE = {"x": np.arange(30.0), "y": np.arange(30.0) + np.cos(np.arange(30))}


def test_a_frame_may_come_second_or_as_data_and_the_family_is_gaussian():
    spelt_out = fl.glm("y ~ x", TABLE, family="gaussian", rng=0)
    assert spelt_out.names == ["Intercept", "x", "sigma"]
    assert_array_equal(fl.glm("y ~ x", data=TABLE, rng=0).mean, spelt_out.mean)
    assert_array_equal(fl.fit(fl.GLM("y ~ x", data=TABLE), rng=0).mean, spelt_out.mean)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["y ~ x"], {}, "Pass data=frame"),
        (["y ~ x", TABLE], {"data": TABLE}, "both y and data"),
        ([TABLE["x"]], {}, "y is not given"),
        ([TABLE["x"], TABLE["y"]], {"data": TABLE}, "data= is for a formula"),
    ],
)
def test_data_in_the_wrong_place_is_refused(args, options, message):
    with pytest.raises(TypeError, match=message):
        fl.glm(*args, **options)
