import matplotlib
import numpy as np
import pytest

from fastlap._core.simd import simd
from support.routes import on_route, without_record  # noqa: F401

matplotlib.use("agg")


@pytest.fixture(params=simd.available_paths())
def simd_path(request):
    """Runs a test once on every instruction set that this CPU has."""
    before = simd.active_path()
    simd.use_path(request.param)
    yield request.param
    simd.use_path(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
