"""Imports point down the table in docs/architecture.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fastlap

PACKAGE = Path(fastlap.__file__).parent
LAYERS = [
    ["__init__", "sklearn"],
    ["api"],
    ["theory"],
    ["inference"],
    ["results"],
    ["models"],
    ["priors", "bases", "families", "kernels", "_numba", "_minimize"],
    ["errors", "_checks", "_lazy", "_linalg", "_lock", "_portable", "_repeats", "_tally", "_threads", "_types"],
    ["_core"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
# Each optional or slow dependency has its own place.
OWNERS = {
    "sklearn": {"sklearn"},
    "numba": {"_numba", "_portable", "models"},
    "arviz": {"results"},
    "matplotlib": {"results"},
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, (prefix + alias.name).split(".")) for alias in node.names)


def test_imports_point_down():
    own = [(path, part, target) for path, part, target in imports() if target[0] == "fastlap"]
    assert len(own) > 500
    assert [(path, target) for path, part, target in own if DEPTHS[target[1]] < DEPTHS[part]] == []


@pytest.mark.checkout
def test_the_core_imports_nothing_above_it():
    sources = Path(__file__).parents[1].glob("fastlap/_core/*.p[xy][dx]")
    lines = [line.split() for path in sources for line in path.read_text().splitlines()]
    modules = {words[1] for words in lines if words[:1] in (["from"], ["import"], ["cimport"]) and len(words) > 1}
    assert "fastlap._core.simd" in modules
    assert [name for name in modules if name.startswith("fastlap") and not name.startswith("fastlap._core")] == []


def test_optional_dependencies_keep_to_their_places():
    assert [(path, target) for path, part, target in imports() if part not in OWNERS.get(target[0], {part})] == []


@pytest.mark.parametrize("module", ["fastlap", "fastlap.sklearn"])
def test_an_import_loads_nothing_slow_that_it_does_not_need(module):
    heavy = ["numba", "matplotlib", "arviz", "dask", *["pandas", "scipy.stats", "sklearn"] * (module == "fastlap")]
    code = f"import sys, {module}; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"
