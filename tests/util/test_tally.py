from collections import Counter

import numpy as np
import pytest

from fastlap._util.repeats import repeated
from fastlap._util.tally import tally


@pytest.mark.parametrize("values", [[2, 0, 2, 3, 0, 2], [2, 0, 2, 1e15, 0, 2], [2, -1, 2, 0.5, -1, 2]])
@pytest.mark.parametrize("counts", [repeated(1.0, 6), np.array([0.5, 2, 3, 0, 1, 1])])
def test_totals_of_small_whole_numbers_and_of_any_others(values, counts):
    expected = Counter()
    for value, count in zip(values, counts, strict=True):
        expected[value] += count
    assert list(zip(*tally(np.array(values, float), counts), strict=True)) == sorted(expected.items())
