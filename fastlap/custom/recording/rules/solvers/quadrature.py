"""SciPy's `quad` and `dblquad`.

The range is mapped onto [0, 1] as part of the integrand, so that variable limits are parameters.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import integrate

from fastlap._core.tape.operation import Operation
from fastlap._core.tape.quadrature import Quadrature
from fastlap._util.types import Array
from fastlap.custom.recording.rules.solvers.inner_paths import InnerPaths, by_library
from fastlap.custom.recording.rules.solvers.inner_steps import Compiled
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import cells_of, constant, from_cells, rule, varies

DEFAULT_TOLERANCE = 1.49e-8  # quad's, both absolute and relative
# QUADPACK's rules extend Gauss's of so many nodes. With the same ones, a smooth integral agrees with it to rounding.
FINITE_NODES, INFINITE_NODES = 10, 7

# About what quad takes besides the integrand, and how often it calls that.
QUAD_SECONDS, TYPICAL_CALLS = 5e-6, 50


@rule(integrate.quad, always=True)
def quad(
    func: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    full_output: bool = False,
    epsabs: float = DEFAULT_TOLERANCE,
    epsrel: float = DEFAULT_TOLERANCE,
    limit: int = 50,
    points: Any = None,
    **others: Any,
) -> Any:
    """`limit` only bounds the library's effort. This integral has no extrapolation, and takes more panels instead."""
    args = args if isinstance(args, tuple) else (args,)
    a, b = (from_cells(cells_of(end).reshape(())) for end in (a, b))

    def integrand(x: Any) -> Any:
        return func(x, *args)

    if not varies([a, b, args, points]):
        options = ((), full_output, epsabs, epsrel, limit, constant(points))
        inner_point = _mapped(a, b, 0.5)[0] if _is_finite(a) or _is_finite(b) else 0.0
        found = by_library(lambda f: integrate.quad(f, a, b, *options, **others), integrand, inner_point)
        if found is not None:
            return found
    if full_output or any(value is not None and value is not False for value in others.values()):
        raise Unsupported("quad's full_output, weight and complex_func cannot be recorded. Write a plain integrand.")
    tolerances = float(epsabs), float(epsrel)
    current().relative_error = max(current().relative_error, *tolerances)
    if not (_is_finite(a) or _is_finite(b)):
        if a == b:
            return 0.0, 0.0
        a, b = (0.0, b) if a < b else (a, 0.0)
        return _integral(lambda x: integrand(x) + integrand(-x), a, b, tolerances)
    pieces = [_integral(integrand, *ends, tolerances) for ends in itertools.pairwise(_edges(a, b, points))]
    return sum(integral for integral, _ in pieces), sum(error for _, error in pieces)


@rule(integrate.dblquad, always=True)
def dblquad(
    func: Callable[..., Any],
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = DEFAULT_TOLERANCE,
    epsrel: float = DEFAULT_TOLERANCE,
) -> Any:
    """One `quad` inside another. The error is that of the outer one alone."""

    def over_y(x: Any) -> Any:
        low, high = (limit(x) if callable(limit) else limit for limit in (gfun, hfun))
        return quad(func, low, high, (x, *args), False, epsabs, epsrel)[0]

    return quad(over_y, a, b, (), False, epsabs, epsrel)


def _is_finite(limit: Any) -> bool:
    """A variable limit is taken to be finite. Where it is not, the integral is NaN."""
    return varies(limit) or not math.isinf(limit)


def _edges(a: Any, b: Any, points: Any) -> list[Any]:
    """The limits, and between them the `points` that lie between, in order."""
    if points is None:
        return [a, b]
    inside = sorted(point for point in from_cells(cells_of(points).ravel()) if (point - a) * (b - point) > 0)
    return [a, *(inside if a < b else inside[::-1]), b]


def _mapped(a: Any, b: Any, u: Any) -> tuple[Any, Any]:
    """The point x for u in [0, 1], and the factor by which the integrand there counts. One limit may be infinite."""
    if _is_finite(a) and _is_finite(b):
        return a + (b - a) * u, b - a
    distance, stretch = (1 - u) / u, 1 / (u * u)
    if _is_finite(a):
        return (a + distance, stretch) if b > 0 else (a - distance, -stretch)
    return (b - distance, stretch) if a < 0 else (b + distance, -stretch)


def _integral(integrand: Callable[[Any], Any], a: Any, b: Any, tolerances: tuple[float, float]) -> tuple[Any, Any]:
    """The integral and its error. As in the library, one that does not meet the tolerance is given all the same."""

    def on_unit_interval(u: Any, state: Any) -> Any:
        x, factor = _mapped(a, b, u)
        return factor * integrand(x)

    def problem_of(inner: Compiled) -> tuple[Operation, list[Any]]:
        current().python_seconds += QUAD_SECONDS + inner.python_seconds(TYPICAL_CALLS)
        return Quadrature(inner.function, inner.switches, nodes_and_weights, *tolerances), [inner.parameters]

    nodes_and_weights = _kronrod_rule(FINITE_NODES if _is_finite(a) and _is_finite(b) else INFINITE_NODES)
    output = InnerPaths(on_unit_interval, np.array([0.5]), 1).solved(problem_of, nodes_and_weights[0, :, None])
    return output[0], output[1]


@functools.cache
def _kronrod_rule(n: int) -> Array:
    """On [0, 1], the 2 n + 1 nodes of Kronrod's extension of Gauss's rule, their weights, and Gauss's weights.

    The new nodes are the roots of the polynomial of degree n + 1 that is orthogonal, under the weight P_n, to all those
    of a lower degree. The weights integrate the Legendre polynomials up to P_2n exactly.
    """
    x, w = legendre.leggauss(2 * n + 1)
    basis = legendre.legvander(x, n + 1)
    products = (basis[:, :-1].T * w * basis[:, n]) @ basis
    new_nodes = legendre.legroots(np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1))
    nodes, gauss_weights = np.empty(2 * n + 1), np.zeros(2 * n + 1)
    nodes[::2], (nodes[1::2], gauss_weights[1::2]) = new_nodes.real, legendre.leggauss(n)
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, 2 * np.eye(2 * n + 1)[0])
    return np.array([nodes + 1, weights, gauss_weights]) / 2
