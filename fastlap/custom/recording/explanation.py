"""Tells a user where and why a function could not be recorded, and what to write instead."""

import linecache
import traceback
from pathlib import Path

from fastlap.custom.recording.stand_ins.origins import is_users, package_of
from fastlap.custom.recording.tape import Line, Unsupported
from fastlap.custom.recording.traced.dispatch import NoRule, name_of
from fastlap.custom.recording.traced.libraries import home_of

_GENERAL_REMEDY = "Write that step with arithmetic and the elementary functions of NumPy or scipy.special."
# What to write in place of a function that has no rule, by its name or else by the start of its module's.
_REMEDIES = {
    "unique": "Sort with np.sort, or apply it to the data outside the function.",
    "histogram": "Take differences of the distribution function at the bins' edges.",
    "eig": "Use np.linalg.eigh for a symmetric matrix, and np.linalg.solve for a chain's stationary distribution.",
    "eigvals": "Use np.linalg.eigvalsh for a symmetric matrix.",
    "scipy.optimize": "Take a fixed number of Newton steps in a Python loop.",
    "scipy.integrate": "Use quad or simpson for an integral, and odeint or solve_ivp for an ODE.",
    "scipy.interpolate": "Use np.interp, CubicSpline, or a matrix of basis functions made outside the function.",
    "scipy.stats": "Write the formula with NumPy and scipy.special.",
    "scipy.fft": "Use np.convolve, or a product with a matrix made outside the function.",
    "numpy.fft": "Use np.convolve, or a product with a matrix made outside the function.",
    "numpy.linalg": "Use a Cholesky factor and solves, or decompose a matrix of data outside the function.",
    "scipy.linalg": "Use a Cholesky factor and solves, or decompose a matrix of data outside the function.",
    "numpy.random": "Draw standard random numbers once outside the function, and transform them inside it.",
    "pandas": "Take plain arrays from the frame first, with to_numpy().",
    "polars": "Take plain arrays from the frame first, with to_numpy().",
    "cmath": "Write the real and imaginary parts apart.",
    "jax": "JAX runs in Python, and its own gradient is used if logp returns that too, with grad=True.",
    "torch": "PyTorch runs in Python, and its own gradient is used if logp returns that too, with grad=True.",
}


def explained(error: BaseException) -> str:
    """The last line of the user's own that led to this error, the cause, and what to write instead."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [Line(frame.f_code, number, str(frame.f_globals.get("__name__"))) for frame, number in frames]
    lines = [line for line in lines if is_users(line.module)]
    own = [line for line in lines if _is_own(line, lines[0])]
    if not own:
        return _cause(error)
    if own[-1] is not lines[-1]:
        package = package_of(lines[-1].module)
        return f"{_place(own[-1])}, it calls {package}, which cannot be recorded. {_remedy('', package)}"
    return f"{_place(own[-1])}, {_cause(error)}"


def too_many_paths(count: int, branches: dict[Line, set[bytes]]) -> str:
    """Names the line whose branches have turned out in the most ways."""
    remedy = "Write it with np.where, np.maximum or np.minimum, which need no branch."
    if not branches:
        return f"its branches on parameters take more than {count} paths. {remedy}"
    line = max(branches, key=lambda one: len(branches[one]))
    return (
        f"{_place(line)}, a branch, a slice or a loop's length depends on the parameters. It has gone "
        f"{len(branches[line])} ways, and the function has more than {count} paths. {remedy}"
    )


def _is_own(line: Line, outermost: Line) -> bool:
    """A package that is installed is the user's own only if the log density itself is in it."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(line.code.co_filename).parts)
    return not is_installed or package_of(line.module) == package_of(outermost.module)


def _place(line: Line) -> str:
    """A notebook leaves its cells' source in `linecache`. Code from `exec` has none, so its function is named."""
    file = line.code.co_filename
    source = linecache.getline(file, line.number).strip()
    is_file = Path(file).is_file()
    where = f"at line {line.number} of {Path(file).name if is_file else file}"
    where = where if is_file else f"{where}, in {line.code.co_name}"
    return f"{where}, `{source}`" if source else where


def _cause(error: BaseException) -> str:
    if isinstance(error, NoRule):
        name = name_of(error.function)
        return f"{name} cannot be recorded when it is given a parameter. {_remedy(name, home_of(error.function))}"
    if isinstance(error, Unsupported):
        return str(error)
    if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        option = str(error).partition("unexpected keyword argument")[2].split()[0].rstrip(".")
        return f"the option {option} cannot be recorded. Leave it out, or write out its effect."
    return f"recording it raised {type(error).__name__}: {str(error).rstrip('.')}. {_GENERAL_REMEDY}"


def _remedy(name: str, module: str) -> str:
    found = (remedy for key, remedy in _REMEDIES.items() if key == name or f"{module}.".startswith(f"{key}."))
    return next(found, _GENERAL_REMEDY)
