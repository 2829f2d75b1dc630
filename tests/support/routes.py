"""Ways to keep a user's function off the faster routes."""

import pytest

from fastlap.custom import routes
from fastlap.custom.recording.record import NotRecordable

SUMMARIES = {"record": "Compiled from a record", "numba": "Compiled by Numba", "python": "Not compiled"}


class InPython:
    """The same function, behind a call that needs v's real memory, and that is no plain function for Numba."""

    def __init__(self, function):
        self.function = function

    def __call__(self, v, *args):
        memoryview(v)
        return self.function(v, *args)


@pytest.fixture
def without_record(monkeypatch):
    """Every function goes to Numba, as one that cannot be recorded does."""

    def refuse(*_):
        raise NotRecordable("this test forbids it")

    monkeypatch.setattr(routes, "Record", refuse)


@pytest.fixture(params=SUMMARIES)
def on_route(request):
    """Runs a test on each route. It gives a wrapper for the functions, whose `name` is that of the route."""
    if request.param == "numba":
        request.getfixturevalue("without_record")

    def wrap(function):
        return InPython(function) if request.param == "python" else function

    wrap.name = request.param
    return wrap


def route_of(model):
    return next(name for name, summary in SUMMARIES.items() if model.notes()[1].startswith(summary))
