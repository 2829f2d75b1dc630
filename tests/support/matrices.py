"""What the tests of recorded linear algebra share."""

import itertools
import math

import numpy as np

from fastlap.custom.recording import traced
from fastlap.custom.recording.rules import load_rules
from support.recording import assert_replays, recorded

# Differences cost a call for each parameter, so all the entries of the arrays are made from this many.
PARAMETERS = 5


def general(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def regular(*shape):
    """Well conditioned, but in need of pivoting."""
    return general(*shape, shape[-1]) + 3 * math.sqrt(shape[-1]) * np.eye(shape[-1])[::-1]


def definite(*shape):
    root = general(*shape, shape[-1])
    return root @ root.mT / shape[-1] + np.eye(shape[-1])


def moving(arrays, varying, symmetric=False):
    """A function of the parameters that gives the arrays. Each entry of those that vary moves in its own way."""
    arrays = [np.asarray(array, dtype=float) for array in arrays]
    slopes = [general(PARAMETERS, place, *array.shape, 1)[:, 0, ..., 0] for place, array in enumerate(arrays, 1)]
    slopes = [one + one.mT if symmetric and one.ndim > 2 and one.shape[-1] == one.shape[-2] else one for one in slopes]

    def at(v):
        return [
            array + sum(v[k] * slope[k] for k in range(PARAMETERS)) if varies else array
            for array, slope, varies in zip(arrays, slopes, varying, strict=True)
        ]

    return at


def assert_replays_in_each(function, *arrays, symmetric=False, **tolerances):
    """With all the arrays variable, and with each in turn the only variable. Symmetric matrices may be kept so."""
    count = len(arrays)
    for varying in {(True,) * count, *itertools.permutations([True] + [False] * (count - 1))}:
        at = moving(arrays, varying, symmetric)
        options = {"spread": 0.005, "rtol": 1e-10} | tolerances
        assert_replays(lambda v, at=at: function(*at(v)), np.zeros(PARAMETERS), **options)


def steps_of(record):
    """The names of the operations on the first path of a record."""
    return [type(operation).__name__ for operation in record.programs[0].operations]


def unused_rules(module, run, monkeypatch):
    """The functions and methods that this module of rules has registered, and that `run` does not record."""
    load_rules()
    unused = set()
    for table in (traced.RULES, traced.METHOD_RULES):
        for key, rule in list(table.items()):
            if getattr(rule, "func", rule).__module__ == module.__name__:

                def noting(*args, key=key, rule=rule, **kwargs):
                    unused.discard(key)
                    return rule(*args, **kwargs)

                unused.add(key)
                monkeypatch.setitem(table, key, noting)
    assert unused
    run()
    return unused


def record_each(cases):
    """Record each case once, with all of its arrays variable."""
    for function, *arrays in cases:
        at = moving(arrays, [True] * len(arrays))
        recorded(lambda v, function=function, at=at: np.sum(function(*at(v))), np.zeros(PARAMETERS))
