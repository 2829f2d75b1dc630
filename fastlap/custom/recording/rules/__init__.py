"""How to record each library function. A module's rules are loaded only if the user has imported that module."""

import importlib
import sys

from fastlap.custom.recording.traced import DEFERRED

# The modules here, by the library that each needs.
MODULES = {
    "numpy": [
        "ufuncs",
        "shapes",
        "sums",
        "products",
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
    "scipy.ndimage": ["smoothing"],
    "scipy.special": ["special"],
    "scipy.stats": ["laws.methods", "laws.simplex"],
    "scipy.integrate": ["integrate"],
    "scipy.interpolate": ["interpolate"],
}
# Most functions need none of these, though their libraries are usually imported. So each waits for its first use.
ON_FIRST_USE = {
    "numpy.einsum": "einsum",
    "numpy.linalg": "linalg",
    "scipy.linalg": "linalg",
    "scipy.sparse": "sparse",
    "scipy.spatial": "distances",
    "scipy.stats": "multivariate",
    "fastlap.kernels": "kernels",
}
DEFERRED.update({start: f"{__name__}.{module}" for start, module in ON_FIRST_USE.items()})


def load_rules() -> None:
    for library, modules in MODULES.items():
        if library in sys.modules:
            for module in modules:
                importlib.import_module(f"{__name__}.{module}")
