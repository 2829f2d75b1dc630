"""Quadrature panels for functions of which nothing is known.

Two quadrature rules can both miss a narrow bump, or a jump near a panel's end, and so agree with each other. The
functions are therefore looked at directly, at far more points than a rule has.
"""

from collections.abc import Callable

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._util.types import Array
from fastlap.bases.rules import gauss

# The search starts from this many equal panels, or one for each function if that is more. It is not critical.
LEAST_PANELS = 64
# Halving stops at this many more, as it would never end for a function that is rough everywhere.
MAX_EXTRA_PANELS = 4096
# The first round looks at about this many values in all: 32 MiB, which sets the narrowest bump that is sure to be seen.
PROBED_VALUES = 2**22
# However narrow a panel is, it gets more probes than it has nodes.
LEAST_PROBES = 12
# The outermost probes lie this far inside a panel, in u, so that a jump exactly at a break belongs to neither side.
PROBE_INSET = 1e-13
# A panel is resolved if interpolation is right to this share of each function's range. Gauss's rule has twice the
# order of the interpolant, so its own error is then far smaller.
INTERPOLATION_ERROR = 1e-4
# A panel is also resolved once that share times its width is below this. That ends the halving at a jump.
INTEGRAL_ERROR = 1e-10
# A function's range counts as at least this share of its size, so that the rounding of a constant is not roughness.
LEAST_RELATIVE_RANGE = 1e-9


def resolving_breaks(functions: Callable[[Array], Array], size: int) -> Array:
    """Breaks in [0, 1] between which the polynomial through the Gauss nodes follows each of `size` functions of u."""
    panels = max(LEAST_PANELS, size)
    starts, width = np.arange(panels) / panels, 1 / panels
    breaks = np.ones(1)
    ranges = None
    while len(starts) and len(breaks) + len(starts) < panels + MAX_EXTRA_PANELS:
        breaks = np.append(breaks, starts)
        probe_count = LEAST_PROBES + int(width * PROBED_VALUES / panels)
        values, errors = _interpolation_errors(functions, starts, width, probe_count)
        if ranges is None:  # the first round covers all of [0, 1]
            ranges = np.ptp(values, axis=(0, 1)) + LEAST_RELATIVE_RANGE * np.abs(values).max(axis=(0, 1))
        allowed = max(INTERPOLATION_ERROR, INTEGRAL_ERROR / width) * ranges
        unresolved = starts[(errors > allowed).any(axis=1) & (width > INTEGRAL_ERROR)]
        width /= 2
        starts = np.append(unresolved, unresolved + width)
    return np.unique(breaks)


def _interpolation_errors(
    functions: Callable[[Array], Array], starts: Array, width: float, probe_count: int
) -> tuple[Array, Array]:
    """The values, of shape (panels, points, functions), and the greatest error for each panel and function."""
    nodes, _ = gauss(BLOCK)
    probes = np.linspace(PROBE_INSET / width, 1 - PROBE_INSET / width, probe_count)
    u = starts[:, None] + width * np.append(nodes, probes)
    values = functions(u.ravel()).reshape(*u.shape, -1)
    interpolation = np.vander(2 * probes - 1, BLOCK) @ np.linalg.inv(np.vander(2 * nodes - 1, BLOCK))
    return values, np.abs(interpolation @ values[:, :BLOCK] - values[:, BLOCK:]).max(axis=1)
