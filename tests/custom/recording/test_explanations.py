"""A user learns which line cannot be recorded, why, and what to write instead."""

import cmath
import linecache
import re
import types

import numpy as np
import pytest
from scipy import optimize

from fastlap.custom.recording import record
from fastlap.custom.recording.record import NotRecordable
from support.recording import recorded

Y = np.linspace(0, 1, 30)


def reason(function):
    with pytest.raises(NotRecordable) as caught:
        recorded(function, [0.5, 2.0])
    return str(caught.value)


def stores_in_integers(v):
    counts = np.zeros(2, int)
    counts[:] = 10 * v
    return counts.sum()


def loses_a_view(v):
    flags = np.zeros(4, bool)
    head = flags[:2]
    flags[:2] = v > 1
    return head.sum()


def swallows_everything(v):
    try:
        return np.fft.fft(v)[0].real
    except BaseException:
        return -np.inf


@pytest.mark.parametrize(
    ("function", "line", "words"),
    [
        (stores_in_integers, "counts[:] = 10 * v", "array of int64. Make that array with dtype=float"),
        (lambda v: np.insert(np.arange(3), 1, v[0] / 1e9).sum(), "np.insert", "array of int64"),
        (loses_a_view, "flags[:2] = v > 1", "array of bool"),
        (swallows_everything, "return np.fft.fft(v)[0].real", "fft cannot be recorded .* Use np.convolve"),
        (lambda v: abs(v[0] * 1j), "1j", "complex numbers. Write the real and imaginary parts apart"),
        (lambda v: cmath.exp(v[0]).real, "cmath", "real and imaginary"),
        (lambda v: optimize.brentq(lambda x: x - v[0], 0, 1), "brentq", "brentq cannot be .* Newton steps"),
        (lambda v: np.sort(v, order=None)[0], "np.sort", "the option 'order' cannot be recorded"),
        (lambda v: {}.get(v[0], 0.0), "get", "key of a dict"),
        (lambda v: (float(v[0]) > 0) + (float(v[1]) > 0), "float", r"Write int\(a\) \+ int\(b\)"),
    ],
)
def test_the_line_the_cause_and_a_remedy(function, line, words):
    place, source, cause = reason(function).split("`", 2)
    assert place.endswith("of test_explanations.py, ")
    assert linecache.getline(__file__, int(place.split()[2])).strip() == source
    assert line in source
    assert re.search(words, cause)


SOURCE = "def helper(x):\n    return abs(x * 1j)\ndef logp(v):\n    return helper(v[0])\n"


def defined_in(file, name="__main__", source=SOURCE, **names):
    namespace = {"__name__": name, **names}
    exec(compile(source, file, "exec"), namespace)
    return types.SimpleNamespace(**namespace)


def test_code_without_a_file_is_named_by_its_function():
    assert reason(defined_in("<string>").logp).startswith("at line 2 of <string>, in helper, it computes with complex")


def test_a_notebooks_cell_is_quoted(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 3>", (len(SOURCE), None, SOURCE.splitlines(True), "<cell 3>"))
    assert reason(defined_in("<cell 3>").logp).startswith("at line 2 of <cell 3>, in helper, `return abs(x * 1j)`, it")


def test_another_package_is_blamed_at_the_users_own_line():
    installed = defined_in("/site-packages/other/core.py", "other.core")
    assert "`assert" in reason(lambda v: installed.helper(v[0]))
    assert "it calls other, which cannot be recorded" in reason(lambda v: installed.helper(v[0]))
    assert "in helper, it computes with complex" in reason(installed.logp)


def test_the_branch_with_too_many_paths_is_named(monkeypatch):
    monkeypatch.setattr(record, "MAX_PATHS", 10)

    def logp(v):
        if v[1] < 0:
            return -np.inf
        return np.sum([y for y in Y if y < v[0]]) * v[1]

    with pytest.raises(NotRecordable, match=r"`return np.sum\(\[y for y in Y if.*gone 10 ways.*np.where"):
        recorded(logp, [0.5, 2.0]).target().values(np.column_stack([Y, Y]))
