"""How to record each library function. A module's rules are loaded only if the user has imported that module."""

import importlib
import sys

# The modules here, by the library that each needs.
MODULES = {
    "numpy": [
        "ufuncs",
        "shapes",
        "sums",
        "products",
        "einsum",
        "linalg",
        "positions",
        "selections",
        "series",
        "python_numbers",
        "matrix_class",
    ],
    "numpy.ma": ["masked"],
    "numpy.random": ["draws"],
    "pandas": ["frames"],
    "polars": ["polars_series"],
    "scipy.signal": ["filters"],
    "scipy.special": ["special"],
    "scipy.stats": ["laws.methods", "laws.simplex", "multivariate"],
    "scipy.sparse": ["sparse"],
    "scipy.spatial": ["distances"],
    "fastlap.kernels": ["kernels"],
    "scipy.integrate": ["integrate"],
}


def load_rules() -> None:
    for library, modules in MODULES.items():
        if library in sys.modules:
            for module in modules:
                importlib.import_module(f"{__name__}.{module}")
