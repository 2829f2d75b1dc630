"""Imports point down the tables in docs/architecture.md, and no module imports itself through others."""

import ast
import collections
import graphlib
import io
import re
import subprocess
import sys
import tokenize
from pathlib import Path

import pytest

import fastlap

PACKAGE = Path(fastlap.__file__).parent
# From the top down. A part may import those on the lines below its own, and none beside it.
LAYERS = {
    "": [
        ["__init__", "sklearn"],
        ["loading"],
        ["densities", "regression", "custom", "foreign", "theory"],
        ["engine"],
        ["families", "kernels"],
        ["priors"],
        ["bases"],
        ["errors"],
        ["_util"],
        ["_core"],
    ],
    "engine.": [
        ["fit", "sample", "accuracy"],
        ["last_rung"],
        ["exploration"],
        ["hierarchies"],
        ["hyperparameters", "evidence", "exact"],
        ["importance", "mcmc", "nested", "propagation"],
        ["laplace"],
        ["verification"],
        ["results"],
        ["cumulants"],
        ["progress"],
        ["model", "promise"],
    ],
    "densities.": [["api"], ["estimate"], ["split"], ["results", "selection"], ["model"], ["data"]],
    "custom.recording.": [
        ["record"],
        ["path"],
        ["explanation"],
        ["stand_ins"],
        ["rules"],
        ["linear_algebra", "library_rounding"],
        ["traced"],
        ["schedule", "blocks"],
        ["loops"],
        ["reductions"],
        ["arithmetic"],
        ["tape"],
    ],
    "custom.recording.traced.": [
        ["__init__"],
        ["containers"],
        ["libraries"],
        ["chance"],
        ["arrays"],
        ["methods"],
        ["dispatch"],
    ],
    "regression.": [
        ["api"],
        ["mixed"],
        ["results"],
        ["model"],
        ["default_prior"],
        ["data"],
        ["formula"],
        ["predictors"],
        ["approach", "dispersion_range", "linalg", "vectors", "walls"],
    ],
}
# Each optional or slow dependency has its own place.
OWNERS = {
    "sklearn": ("sklearn",),
    "numba": ("kernels.numba_extension", "custom.", "foreign.pymc"),
    "pymc": ("foreign.pymc",),
    "pytensor": ("foreign.pymc",),
    "arviz": ("engine.results.export",),
    "matplotlib": ("engine.", "densities.results.", "regression.results.", "regression.mixed."),
}
# These are written for any model, beside the code that they share, although only one kind uses each so far.
GENERAL_WITH_ONE_USER = {
    "engine.cumulants.blocks.fill",
    "engine.cumulants.normalised.NormalisedRows",
    "engine.laplace.quasi_newton.converge",
}


def name_of(path, package=PACKAGE):
    return ".".join(path.relative_to(package).with_suffix("").parts)


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


def imports():
    """Each module with the dotted name of all that it imports, inside functions and for type checking too."""
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name) for alias in node.names)


def own_imports():
    return [(module, name.removeprefix("fastlap.")) for module, name in imports() if name.startswith("fastlap.")]


def upward_imports(pairs, folder, layers):
    depths = {part: depth for depth, parts in enumerate(layers) for part in parts}
    found = []
    for module, name in pairs:
        if module.startswith(folder) and name.startswith(folder):
            importer, imported = (one.removeprefix(folder).split(".")[0] for one in (module, name))
            if importer != imported and depths[imported] <= depths[importer]:
                found.append((module, name))
    return found


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_point_down(folder):
    pairs = own_imports()
    assert len(pairs) > 500
    assert upward_imports(pairs, folder, LAYERS[folder]) == []


def test_an_import_upwards_or_sideways_would_be_noticed():
    wrong = [("engine.fit", "regression.model.glm.GLM"), ("densities.api", "custom.model")]
    assert upward_imports([*wrong, ("custom.model", "engine.model")], "", LAYERS[""]) == wrong


def test_the_engine_imports_no_part_of_a_particular_model():
    parts = ("families", "bases", "_core.density", "_core.regression")
    assert [pair for pair in own_imports() if pair[0].startswith("engine.") and pair[1].startswith(parts)] == []


def test_the_engine_names_no_model():
    """Messages and docstrings may, since they speak to users."""
    words = re.compile(r"glm|regression|custom|^logdensity$|family|basis|logistic|poisson", re.IGNORECASE)
    identifiers = set()
    for module, path in MODULES.items():
        if module.startswith("engine."):
            tokens = tokenize.generate_tokens(io.StringIO(path.read_text(encoding="utf-8")).readline)
            identifiers |= {(module, token.string) for token in tokens if token.type == tokenize.NAME}
    assert ("engine.fit", "Posterior") in identifiers
    assert [pair for pair in sorted(identifiers) if words.search(pair[1])] == []


def names_read(module):
    nodes = list(ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return attributes | {node.id for node in nodes if isinstance(node, ast.Name)}


def test_the_engine_holds_nothing_that_serves_one_kind_of_model():
    """A function or class that one folder uses, and the engine itself does not, belongs in that folder."""
    users = collections.defaultdict(set)
    for module in MODULES:
        for name in names_read(module):
            users[name].add(module.split(".")[0])
    found = {
        f"{module}.{node.name}"
        for module, path in MODULES.items()
        if module.startswith("engine.")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and users[node.name] in ({"densities"}, {"regression"}, {"custom"})
    }
    assert found == GENERAL_WITH_ONE_USER


def test_no_algorithm_reads_the_factor_that_laplace_shows_to_users():
    readers = {
        module
        for module, path in MODULES.items()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "factor"
    }
    assert readers == {"priors.student"}  # whose factor is its own


def test_there_are_no_import_cycles():
    graph = {module: set() for module in MODULES}
    for module, name in own_imports():
        parent = name.rpartition(".")[0]
        candidates = [name, f"{name}.__init__", parent, f"{parent}.__init__"]
        graph[module].update([one for one in candidates if one in MODULES][:1])
    assert "engine.model.contract" in graph["engine.fit"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.checkout
def test_imports_point_down_in_the_core():
    package, pairs = Path(__file__).parents[1] / "fastlap", []
    for path in package.glob("_core/*/*.p[xy][dx]"):
        names = re.findall(r"^\s*(?:from|c?import) fastlap\.([\w.]+)", path.read_text(), re.MULTILINE)
        pairs += [(name_of(path, package), name) for name in names]
    assert ("_core.mcmc.chain", "_core.targets.target") in pairs
    assert all(name.startswith("_core.") for _, name in pairs)
    layers = [
        ["tape", "mixed"],
        ["density", "regression", "mcmc", "importance"],
        ["optimise", "rows", "kernels"],
        ["targets"],
        ["util"],
        ["simd"],
    ]
    assert upward_imports(pairs, "_core.", layers) == []


def test_optional_dependencies_keep_to_their_places():
    misplaced = [pair for pair in imports() if not pair[0].startswith(OWNERS.get(pair[1].split(".")[0], ""))]
    assert misplaced == []


@pytest.mark.parametrize("module", ["fastlap", "fastlap.sklearn"])
def test_an_import_loads_nothing_slow_that_it_does_not_need(module):
    heavy = ["numba", "matplotlib", "arviz", "dask"]
    if module == "fastlap":
        heavy += ["pandas", "scipy.stats", "sklearn"]
    code = f"import sys, {module}; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"


@pytest.mark.parametrize("enabled", [True, False])
def test_an_import_leaves_the_garbage_collector_as_it_was(enabled):
    code = f"import gc; {'' if enabled else 'gc.disable(); '}import fastlap; print(gc.isenabled())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == str(enabled)
