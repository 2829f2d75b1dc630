"""Long frames and wide ones, which are read in ways of their own, against the same numbers in an array."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from fastlap.regression.vectors import LONG, MANY


def sample(rows, width):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(size=rows) if j % 2 else rng.integers(9, size=rows) for j in range(width)}
    columns |= {
        "year": rng.normal(2000, 5, rows),
        "flag": rng.random(rows) < 0.3,
        "small": np.float32(rng.random(rows)),
    }
    return pd.DataFrame(columns), rng.poisson(2, rows)


@pytest.mark.parametrize("shape", [(LONG + 5, 3), (200, 2 * MANY + 3)])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_frame_and_a_formula_give_what_the_array_does(shape, gaps):
    frame, y = sample(*shape)
    complete = frame.to_numpy(np.float64)[7:]
    options = {"family": "poisson", "method": "laplace", "missing": "drop"}
    if gaps:
        frame.loc[3, "x1"] = np.nan
        options["weights"] = np.arange(len(y)) != 5
    expected = fl.glm(frame.to_numpy(np.float64), y, **options)
    for fit in (fl.glm(frame, y, **options), fl.glm("y ~ .", frame.assign(y=y), **options)):
        assert_allclose(fit.mean, expected.mean, rtol=1e-7)
        assert_allclose(fit.predict(frame[7:]), expected.predict(complete), rtol=1e-7)


@pytest.mark.parametrize("shape", [(LONG + 5, 3), (200, 2 * MANY + 3)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_named_with_its_position(shape, value):
    frame, y = sample(*shape)
    frame.loc[150, "x1"] = value
    for args in [(frame, y), ("y ~ .", frame.assign(y=y))]:
        for weights in (None, np.arange(len(y)) != 5):
            with pytest.raises(ValueError, match=r"x1.* at position 150"):
                fl.GLM(*args, weights=weights)
