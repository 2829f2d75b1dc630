"""Compares a library function with its record entry by entry, at points where it need not be finite or smooth."""

import itertools
import warnings

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.schedule import program_of
from fastlap.custom.recording.tape import Tape
from fastlap.custom.recording.traced import LibraryObject, TracedArray, cells_of


def skip_where_scipy_has_changed(name, changed):
    """The record follows recent releases, where older ones had other values at poles or fewer digits in a tail."""
    if name in changed and np.lib.NumpyVersion(scipy.__version__) < "1.17.0":
        pytest.skip(f"SciPy's {name} has other values at its edges in older releases.")


@np.errstate(all="ignore")
def replayed(function, arguments, varied):
    """The result of a library function whose arguments at the positions `varied` are variables, and its program."""
    load_rules()
    arguments = [np.asarray(argument, dtype=float) for argument in arguments]
    point = np.concatenate([arguments[k].ravel() for k in varied])
    tape = Tape()
    parts = np.split(tape.given(point), np.cumsum([arguments[k].size for k in varied]))
    for k, part in zip(varied, parts, strict=False):
        arguments[k] = TracedArray(part.reshape(arguments[k].shape))
    with tape.active():
        cells = cells_of(LibraryObject(function)(*[argument[()] for argument in arguments]))
        program = program_of(tape, {0: len(point)}, cells.flatten(), tape.guards)
    return program(point).reshape(cells.shape), program


def grid(*values):
    """Every combination of these values, with an array for each argument."""
    return list(np.array(list(itertools.product(*values)), dtype=float).T)


def quietly(function, *arguments):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def assert_same_entries(function, arguments, *, expected=None, constant=(), rtol=1e-11, atol=1e-14, singles=2):
    """With each argument a variable in turn and with all at once, and at a few entries as single numbers.

    The arguments at the positions `constant` are never variables.
    """
    expected = quietly(function, *arguments) if expected is None else expected
    positions = tuple(k for k in range(len(arguments)) if k not in constant)
    choices = list(dict.fromkeys([positions, *[(k,) for k in positions]]))
    points, rng = np.transpose(arguments), np.random.default_rng(0)
    for varied in choices:
        found = replayed(function, arguments, varied)[0]
        wrong = ~np.isclose(found, expected, rtol, atol, equal_nan=True)
        assert not wrong.any(), f"{varied} varied:\n{np.column_stack([points, found, expected])[wrong][:12]}"
        for i in rng.permutation(len(points))[:singles]:
            found = replayed(function, points[i], varied)[0]
            assert_allclose(found, expected[i], rtol, atol, err_msg=f"{varied} varied at {points[i]}")
