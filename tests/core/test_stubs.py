"""`make lint` holds the stubs to the compiled modules with stubtest. That cannot see a compiled constructor's
parameters, so they are compared here with the Cython source."""

import ast
import re
from pathlib import Path

import pytest

CORE = Path(__file__).parents[2] / "fastlap" / "_core"


def compiled_constructors(source):
    """For each class that defines __init__, the name of each parameter and whether it has a default."""
    found = {}
    for name, body in re.findall(r"^cdef class (\w+).*\n((?:(?: .*)?\n)+)", source, re.MULTILINE):
        if signature := re.search(r"def __init__\((.*?)\):", body, re.DOTALL):
            plain = re.sub(r"\[.*?\]| not None", " ", signature[1])
            parameters = [parameter.partition("=") for parameter in plain.split(",") if parameter.strip()]
            found[name] = [(head.split()[-1], bool(default)) for head, _, default in parameters]
    return found


def stub_constructors(stub):
    """The same for every class in a stub, with None where it defines none."""
    found = {}
    for kind in ast.parse(stub).body:
        if isinstance(kind, ast.ClassDef):
            methods = {method.name: method for method in kind.body if isinstance(method, ast.FunctionDef)}
            found[kind.name] = parameters_of(methods["__init__"].args) if "__init__" in methods else None
    return found


def parameters_of(arguments):
    required = len(arguments.args) - len(arguments.defaults)
    parameters = [(one.arg, position >= required) for position, one in enumerate(arguments.args)]
    # stubtest accepts a constructor without parameters only in the form (self, *none: Never).
    if arguments.vararg and ast.unparse(arguments.vararg.annotation) != "Never":
        parameters.append((f"*{arguments.vararg.arg}", False))
    if arguments.kwonlyargs and not arguments.vararg:
        parameters.append(("*", False))
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return parameters + [(one.arg, default is not None) for one, default in keywords]


@pytest.mark.checkout
def test_each_stub_has_the_parameters_of_its_constructors():
    compiled, stubbed = {}, {}
    for path in CORE.rglob("*.pyx"):
        stubs = stub_constructors(path.with_suffix(".pyi").read_text(encoding="utf-8"))
        for name, parameters in compiled_constructors(path.read_text(encoding="utf-8")).items():
            if name in stubs:
                compiled[path.stem, name], stubbed[path.stem, name] = parameters, stubs[name]
    assert compiled["hyper", "Extended"] == [("self", False), ("inner", False), ("dim", False), ("logged", True)]
    assert stubbed == compiled
