"""Runs the examples in the package's docstrings, with nothing in their namespace but `np` and `fl`.

They are read from the source of whichever fastlap is imported, so this also serves an installed or sanitized build.
"""

import ast
import doctest
from pathlib import Path

import numpy as np
import pytest

import fastlap as fl

PACKAGE = Path(fl.__file__).parent
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def docstrings(node, name):
    """The dotted name, first line and text of each docstring in a module, class or function."""
    text = ast.get_docstring(node, clean=False)
    if text:
        yield name, node.body[0].lineno, text
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield from docstrings(child, f"{name}.{child.name}")


def doctests_in(path, module):
    parser, tree = doctest.DocTestParser(), ast.parse(path.read_text(encoding="utf-8"))
    return [
        parser.get_doctest(text, {"np": np, "fl": fl}, name, str(path), line - 1)
        for name, line, text in docstrings(tree, module)
        if ">>>" in text
    ]


def failure_report(test):
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(test, out=report.append)
    return "".join(report)


SOURCES = [path for path in sorted(PACKAGE.rglob("*.py")) if ">>>" in path.read_text(encoding="utf-8")]
DOCTESTS = [
    test for path in SOURCES for test in doctests_in(path, ".".join(path.relative_to(PACKAGE).with_suffix("").parts))
]


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_the_example_shows_what_it_gives(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # an example may save a file
    if report := failure_report(test):
        pytest.fail(report, pytrace=False)


def test_no_example_is_overlooked():
    prompts = sum(
        line.lstrip().startswith(">>> ") for path in SOURCES for line in path.read_text(encoding="utf-8").splitlines()
    )
    assert sum(len(test.examples) for test in DOCTESTS) == prompts > 0


def test_a_wrong_example_would_be_noticed(tmp_path):
    path = tmp_path / "wrong.py"
    path.write_text('class A:\n    def f(self):\n        """\n        >>> np.ones(1).size\n        2\n        """\n')
    (test,) = doctests_in(path, "wrong")
    assert "line 4, in wrong.A.f" in failure_report(test)
