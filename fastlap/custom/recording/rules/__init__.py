"""How to record each library function. The two tables below say which module serves which library.

A rule takes the function's own arguments, and computes its result from recording arrays. These parts are shared:

- `formulas`: the elementary functions in which `special` and the distributions in `laws` are written.
- `positions`, `selections`: indexing by numbers and by masks that depend on parameters.
- `solvers`: the functions that call a function of the user's, such as `odeint` and `quad`.
"""

import importlib
import sys

from fastlap.custom.recording.traced import DEFERRED

# The modules here that are loaded once the user has imported their library.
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
    "scipy.special": ["special"],
    "scipy.stats": ["laws.methods"],
    "scipy.interpolate": ["interpolate"],
}
# Most functions need none of these, though their libraries are usually imported, and loading one can take as long as a
# small fit. So each waits for the first call of a function whose public name begins with its key.
ON_FIRST_USE = {
    "numpy.einsum": "einsum",
    "numpy.linalg": "linalg",
    **{f"numpy.linalg.{name}": "least_squares" for name in ("qr", "svd", "pinv", "lstsq")},
    "scipy.integrate": "integrate",
    "scipy.integrate.odeint": "solvers.odes",
    "scipy.integrate.solve_ivp": "solvers.odes",
    "scipy.integrate.quad": "solvers.quadrature",
    "scipy.integrate.dblquad": "solvers.quadrature",
    "scipy.interpolate.RegularGridInterpolator": "grids",
    "scipy.linalg": "linalg",
    **{f"scipy.linalg.{name}": "least_squares" for name in ("qr", "svd", "pinv", "lstsq")},
    "scipy.ndimage": "smoothing",
    "scipy.sparse": "sparse",
    "scipy.spatial": "distances",
    "scipy.stats": "multivariate",
    "scipy.stats.dirichlet": "laws.simplex",
    "scipy.stats.multinomial": "laws.simplex",
    "scipy.stats.gaussian_kde": "kernel_densities",
    "fastlap.kernels": "kernels",
}
DEFERRED.update({start: f"{__name__}.{module}" for start, module in ON_FIRST_USE.items()})


def load_rules() -> None:
    """Register the rules in MODULES for the libraries that have been imported so far."""
    for library, modules in MODULES.items():
        if library in sys.modules:
            for module in modules:
                importlib.import_module(f"{__name__}.{module}")
