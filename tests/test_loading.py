"""A new process has imported no kind of model, and must still read every kind of file."""

from pathlib import Path

import pytest

import fastlap as fl
from support.children import in_child

TESTS = Path(__file__).parent
FILES = [*sorted(TESTS.glob("densities/saved/*.fastlap")), min(TESTS.glob("regression/saved/*.fastlap"))]


def printout(path):
    return str(fl.load(path))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_loads_before_its_kind_of_model_has_been_used(path):
    assert in_child(printout, str(path)) == printout(path)


def test_every_public_name_resolves():
    assert all(getattr(fl, name).__name__.endswith(name) for name in fl.__all__)
    assert set(fl.__all__) < set(dir(fl))
