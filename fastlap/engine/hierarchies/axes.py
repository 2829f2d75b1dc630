"""Axes along which each scale stretches its own effects and no others.

As a scale vanishes, some linear functions of the coordinates vanish with it, such as each effect less their mean. The
scale owns as many axes as it has such functions. All other axes must leave them unchanged, and exactly so, or the
funnel is still there. The functions show in how the Hessian changes with the scale. A scale whose functions are
another's too, as those of a noise sd are, owns no axis.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.targets.affine import Affine, SparseAffine
from fastlap._core.targets.substitution import Substitution
from fastlap._core.targets.target import Target
from fastlap._util.linalg import unit_rows
from fastlap._util.types import Array, Indices
from fastlap.engine.hierarchies.detection import REACH, Scale, coordinates_of
from fastlap.engine.laplace.ascent import inverse_root
from fastlap.engine.laplace.gradients import Gradients, irregular_signs
from fastlap.engine.laplace.half_nat import guessed_widths

NO_OWNER = -1
# Past the first of these many coordinates, dense axes cost more than most gradients, so independent effects get sparse
# ones. Past the second, dense ones are not worth finding.
LEAST_SPARSE = 200
MOST_DENSE = 1200
# A scale owns the axes whose precision it changes by this share of the greatest change. The data fix the rest.
LEAST_CHANGE = 1e-3
# Its functions are its own if this share of them are left once the earlier scales have had theirs.
LEAST_OWN_SHARE = 0.8
# An entry of a Hessian's change is zero below this share of the largest in its row, in units of the widths.
NEGLIGIBLE_ENTRY = 1e-6
# Among sparse axes, this many that no scale owns are made independent of the rest. Each adds a pass over those.
MOST_HUBS = 32


class Axes(NamedTuple):
    """Coordinates y for all but the scales, which come after them as they are. y is about standard normal at `start`.

    `around` gives the changes of coordinates from a model's target to y, with the outermost last. `owners` has the
    index of each axis's scale. `coupling` is the precision of y, unless that is all but the identity, or is not known.
    """

    around: Callable[[Target], list[Substitution]]
    start: Array
    owners: Indices
    coupling: Array | None
    log_volume: float  # of a unit cube of y


class _Around:
    """What is known at one point. `free` are the coordinates that are not scales, and `origin` has the others zero."""

    def __init__(self, target: Target, relative_error: float, point: Array, scales: list[Scale]) -> None:
        self.point, self.scales, self.fixed = point, scales, coordinates_of(scales)
        self.free = np.delete(np.arange(len(point)), self.fixed)
        self.widths = guessed_widths(target, point, relative_error)
        self.gradients = Gradients(target, relative_error, self.widths)
        self.origin = point.copy()
        self.origin[self.fixed] = 0
        self.start = np.append(np.zeros(len(self.free)), point[self.fixed])

    def whitener(self, steps: Array) -> Array:
        """Multiples of these rows along which the curvature is the identity.

        It is averaged over two opposite draws. At their centre alone it can be far too low along a ridge that curves.
        """
        offset = irregular_signs(len(steps)) @ steps
        curvature = sum(self.gradients.falls(self.point + side * offset, steps) for side in (1, -1)) @ steps.T / 2
        root = inverse_root(-(curvature + curvature.T) / 2)
        return np.eye(len(steps)) if root is None else root

    def change(self, scale: Scale) -> tuple[Indices, Array]:
        """The members, and the change in their Hessian as the scale narrows them, in units of their widths.

        Each row is a sum of the scale's functions, whatever the effects' law is.
        """
        members = np.setdiff1d(scale.members, self.fixed)
        steps, narrower = unit_rows(members, len(self.point)) * self.widths, self.point.copy()
        narrower[scale.coordinate] += REACH / scale.rate
        change = self.gradients.falls(narrower, steps) - self.gradients.falls(self.point, steps)
        return members, change[:, members] * self.widths[members]


def axes_at(target: Target, relative_error: float, point: Array, scales: list[Scale]) -> Axes | None:
    """The point should be near the mode given the scales. None means that there are too many coordinates."""
    here = _Around(target, relative_error, point, scales)
    changes = [here.change(scale) for scale in scales]
    sparse = _sparse_axes(here, changes) if len(here.free) > LEAST_SPARSE else None
    return sparse or (_dense_axes(here, changes) if len(here.free) <= MOST_DENSE else None)


def _dense_axes(here: _Around, changes: list[tuple[Indices, Array]]) -> Axes:
    """For one scale and a Gaussian likelihood, these keep y uncorrelated over the scale's whole range."""
    whitening = unit_rows(here.free, len(here.point)) * here.widths
    for _ in range(2):  # the second differences are one sd long, and have no thin ridge to lose
        whitening = here.whitener(whitening) @ whitening

    # From here on an axis is a row of multiples of those.
    stretches: list[Array] = []
    for members, change in changes:
        in_widths = whitening[:, members] / here.widths[members]
        stretches.append(in_widths @ change @ in_widths.T)
    groups, sizes = _groups(stretches)
    if len(changes) > 1:
        # A scale that owns no axis trades off against the owners. The axes are turned to suit a move along that ridge.
        shapes = sum(stretches[k] / sizes[k] for k in range(len(changes)) if k not in groups)
        alone = _moved_alone(here, whitening, list(groups))
        for k, rows in groups.items():
            groups[k] = _turned(rows, alone[k], stretches[max(k, 0)] / sizes[max(k, 0)] - shapes)

    rows = np.vstack(list(groups.values()))
    owners = np.repeat(list(groups), [len(own) for own in groups.values()])
    matrix = np.vstack([rows @ whitening, unit_rows(here.fixed, len(here.point))])
    coupling, log_volume = rows @ rows.T if len(groups) > 2 else None, float(np.linalg.slogdet(matrix)[1])
    return Axes(lambda target: [Affine(target, here.origin, matrix)], here.start, owners, coupling, log_volume)


def _groups(stretches: list[Array]) -> tuple[dict[int, Array], list[float]]:
    """The axes of each owner, and then those of none; and the size of each scale's whitened change of the Hessian."""
    rest, groups, largest = np.eye(len(stretches[0])), dict[int, Array](), []
    for k, stretch in enumerate(stretches):
        square = stretch.T @ stretch
        sizes, directions = np.linalg.eigh(rest @ square @ rest.T)
        all_sizes = np.linalg.eigvalsh(square) if groups else sizes
        largest.append(math.sqrt(all_sizes[-1]) or 1.0)
        is_own = sizes > LEAST_CHANGE**2 * all_sizes[-1]
        if is_own.sum() > LEAST_OWN_SHARE * np.sum(all_sizes > LEAST_CHANGE**2 * all_sizes[-1]):
            own, rest = directions.T[is_own] @ rest, directions.T[~is_own] @ rest
            for earlier in groups.values():
                earlier -= earlier @ square @ own.T / sizes[is_own] @ own
            groups[k] = own
    return groups | {NO_OWNER: rest}, largest


def _moved_alone(here: _Around, whitening: Array, owners: list[int]) -> dict[int, list[Array]]:
    """For each owner, the axes that should move one coordinate alone, as some other scale mainly widens just that one.

    So an autoregression's persistence does its mean, and without limit, which no axis but the exact one could follow.
    """
    alone: dict[int, list[Array]] = {k: [] for k in owners}
    for j in {scale.chief for k, scale in enumerate(here.scales) if k not in owners} - {None, *here.fixed}:
        claims = [k for k in owners[:-1] if j in here.scales[k].members] or [NO_OWNER]
        if len(claims) == 1:
            axis = np.linalg.solve(whitening[:, here.free].T, here.free == j)
            alone[claims[0]].append(axis / np.linalg.norm(axis))
    return alone


def _turned(rows: Array, alone: list[Array], stretch: Array) -> Array:
    """Axes for about the same span: those of `alone` that lie near it, and orthonormal ones that the stretch keeps."""
    span = np.linalg.qr(rows.T)[0].T
    alone = [axis for axis in alone if np.linalg.norm(span @ axis) ** 2 > LEAST_OWN_SHARE][: len(rows)]
    if alone:
        span = np.linalg.qr(span @ np.transpose(alone), mode="complete")[0].T[len(alone) :] @ span
    return np.vstack([*alone, np.linalg.eigh(span @ (stretch + stretch.T) @ span.T)[1].T @ span])


def _sparse_axes(here: _Around, changes: list[tuple[Indices, Array]]) -> Axes | None:
    """Each effect's axis moves it alone, and each other axis takes the effects along. None if they are not independent.

    The unowned axes, such as that of the effects' mean, then follow their regression on the effects.
    """
    from scipy import sparse

    dim = len(here.point)
    owners, follow = _effects(here, changes)
    if not np.any(owners == 0):
        return None
    shear = term = sparse.eye_array(dim, format="csr")
    for _ in changes:  # an effect may be the mean of others in turn
        term = term @ follow
        shear = shear + term
    order = np.append(here.free, here.fixed)
    units = np.append(here.widths[here.free], np.ones(len(here.fixed)))
    first = sparse.diags_array(units) @ shear[order]

    size, owners = len(here.free), owners[here.free]
    unowned = np.flatnonzero(owners == NO_OWNER)
    hubs = unowned[np.argsort(units[unowned] / _lengths(first[unowned], here.widths))[:MOST_HUBS]]
    multiples = np.eye(len(hubs))
    for _ in range(2 * bool(len(hubs))):
        multiples = here.whitener(multiples @ first[hubs]) @ multiples
    columns = np.zeros((dim, len(hubs)))
    columns[:size] = -first[:size] @ here.gradients.falls(here.point, multiples @ first[hubs]).T @ multiples
    columns[hubs] = multiples - np.eye(len(hubs))
    second = sparse.eye_array(dim) + sparse.csr_array(columns) @ sparse.eye_array(dim, format="csr")[hubs]

    def around(target: Target) -> list[Substitution]:
        sheared = SparseAffine(target, here.origin, first)
        return [sheared, SparseAffine(sheared, np.zeros(dim), second)]

    log_volume = float(np.log(units).sum() + np.linalg.slogdet(multiples)[1])
    return Axes(around, here.start, owners, None, log_volume)


def _lengths(rows: Any, widths: Array) -> Array:
    """Of sparse rows, in these units."""
    return np.sqrt(rows.power(2) @ widths**-2)


def _effects(here: _Around, changes: list[tuple[Indices, Array]]) -> tuple[Indices, Any]:
    """Each coordinate's owner, and a sparse matrix of how far each effect (a column) follows each coordinate (a row).

    An effect is linked only to coordinates that have more links than it has, as its mean does.
    """
    from scipy import sparse

    dim = len(here.point)
    degrees, links = np.zeros(dim), []
    for members, change in changes:
        sizes = np.abs(change)
        links.append(np.nonzero(sizes > NEGLIGIBLE_ENTRY * sizes.max(axis=1, keepdims=True, initial=0)))
        degrees[members] += np.bincount(links[-1][0], minlength=len(members))
    owners, follow = np.full(dim, NO_OWNER), sparse.csr_array((dim, dim))
    for k, ((members, change), (rows, columns)) in enumerate(zip(changes, links, strict=True)):
        is_effect = change.diagonal() != 0
        is_effect[rows[(rows != columns) & (degrees[members[columns]] <= degrees[members[rows]])]] = False
        if 2 * is_effect.sum() <= len(members) or np.any(owners[members[is_effect]] != NO_OWNER):
            continue
        owners[members[is_effect]] = k
        is_kept = is_effect[rows] & (rows != columns)
        effects, means = rows[is_kept], columns[is_kept]
        slopes = -change[effects, means] / change[effects, effects]
        slopes *= here.widths[members[effects]] / here.widths[members[means]]
        follow += sparse.csr_array((slopes, (members[means], members[effects])), shape=(dim, dim))
    return owners, follow
