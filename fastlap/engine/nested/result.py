"""The answer of nested Laplace, and its check."""

import math
from collections.abc import Iterator

import numpy as np

from fastlap._core.simd import simd
from fastlap._util.linalg import LOG_2PI
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Indices
from fastlap.engine.cumulants.expansion import MAX_EVIDENCE_COST, Expansion
from fastlap.engine.cumulants.rows import HasCumulants
from fastlap.engine.model.protocols import require_unchanged
from fastlap.engine.nested.profile import Node, NoProfile, Profile
from fastlap.engine.results.answers import NestedDraws
from fastlap.engine.results.deferred import DeferredEvidence
from fastlap.engine.results.laplace import Laplace
from fastlap.errors import InferenceError

# The parameter is the one whose log density is least like a Gaussian's this many sds to either side of the mode.
PROBE_SDS = 2
# The derivatives given the parameter are taken at these quantiles of it, and their sizes averaged with these weights.
CHECKED_QUANTILES = np.array([0.05, 0.5, 0.95])
CHECKED_WEIGHTS = np.array([0.25, 0.5, 0.25])
# A rough bound on the next term of its log density may vary by so many nats between them. Past the first, which could
# move its mean by 0.04 sd, that term is computed and added.
SLIGHT_VARIATION, MOST_VARIATION = 0.1, 0.35
# Its density is tabulated at this many points from each node to the next.
POINTS_PER_STEP = 24
# Pairs of mirrored draws. They give a 2.5% quantile to 0.03 sd.
PAIRS = 5000
# The parameter is drawn from this power of its density, and weighted, so that its far tails are drawn too.
TEMPERING = 0.65


class Nested:
    """The posterior that `laplace` approximates, whose coordinates from `first` on are a family's own parameters.

    The quadrature is over one parameter, which is those coordinates times a `direction`. It raises `NoProfile` if that
    parameter's tails cannot be followed.

    Attributes
    ----------
    fourth_order, shift : float
        The averages of what `NextOrder` would find given the parameter.
    is_precise : bool
        Whether Laplace's error changes so little with the parameter that its marginal can be trusted.
    """

    @np.errstate(all="ignore")
    def __init__(self, laplace: Laplace, first: int, direction: Array, threads: int) -> None:
        self._model, self._first = laplace.model, first
        axes = np.linalg.qr(direction[:, None], mode="complete")[0][:, ::-1]
        self._profile = Profile(self._model.target(threads), laplace.centre, axes, self._model.to_user_scale)
        nodes = self._profile.nodes
        self._ts, heights = np.array([(node.t, node.log_density) for node in nodes]).T
        slopes = np.array([node.slope for node in nodes])
        slopes += np.gradient([node.precision.log_volume for node in nodes], self._ts)
        self._grid = np.interp(np.arange(0, len(nodes) - 1, 1 / POINTS_PER_STEP), range(len(nodes)), self._ts)
        self._heights = _hermite(self._grid, self._ts, heights[:, None], slopes[:, None])[:, 0] - heights.max()
        self._log_mass = heights.max() + math.log(self._mass_below(1)[-1])

        checked = self._nearest(self._quantiles(CHECKED_QUANTILES, 1))
        self._expansions = {k: self._expand(nodes[k], axes, threads) for k in checked.tolist()}
        expansions = [self._expansions[k] for k in checked]
        self._central = expansions[1]
        sizes = np.array([(terms.size, terms.shift, terms.total_size) for terms in expansions])
        self.fourth_order, self.shift, _ = CHECKED_WEIGHTS @ sizes
        variation = np.ptp(sizes[:, 1] ** 2 / 2) + np.ptp(sizes[:, 2]) / 8
        can_be_corrected = self._central.rows.third_gram_cost <= MAX_EVIDENCE_COST
        self.is_precise = variation <= (MOST_VARIATION if can_be_corrected else SLIGHT_VARIATION)
        self._lacks_next_term = variation > SLIGHT_VARIATION

    def _add_next_term(self) -> None:
        """It is taken as linear between the checked nodes and for half a step beyond them, and then as level."""
        known = np.array([(self._ts[k], terms.log_mass()) for k, terms in self._expansions.items()])
        central = known[list(self._expansions.values()).index(self._central), 1]
        ts, terms = np.vstack([(3 * known[0] - known[1]) / 2, known, (3 * known[-1] - known[-2]) / 2]).T
        before = self._mass_below(1)[-1]
        self._heights += np.interp(self._grid, ts, terms) - central
        self._log_mass += math.log(self._mass_below(1)[-1] / before)
        self._lacks_next_term = False

    def answer(self, rng: np.random.Generator) -> NestedDraws:
        """Draws of the parameter at even steps of probability, and of all else from its skewed Gaussian given that."""
        if self._lacks_next_term:
            self._add_next_term()
        ts, nodes = self._quantiles((np.arange(PAIRS) + 0.5) / PAIRS, TEMPERING), self._profile.nodes
        weights = np.exp((1 - TEMPERING) * np.interp(ts, self._grid, self._heights))
        modes = _hermite(ts, self._ts, np.array([n.point for n in nodes]), np.array([n.tangent for n in nodes]))
        noise = simd.normals(rng, PAIRS * (modes.shape[1] - 1)).reshape(PAIRS, -1)
        third = self._central.third
        skews = (third.trace - third.twice(noise.astype(np.float32))) / 6
        traces = np.array([terms.trace for terms in self._expansions.values()])
        shares = np.array([np.interp(ts, self._ts[list(self._expansions)], unit) for unit in np.eye(len(traces))])
        skews -= shares.T @ traces / 2

        draws, nearest = np.empty((2, *modes.shape)), self._nearest(ts)
        for k in np.unique(nearest):
            part, root = slice(*np.searchsorted(nearest, [k, k + 1])), self._profile.root(nodes[k])
            middles, offsets = modes[part] + skews[part] @ root.T, noise[part] @ root.T
            draws[0, part], draws[1, part] = middles + offsets, middles - offsets
        order = rng.permutation(2 * PAIRS)
        draws, weights = draws.reshape(2 * PAIRS, -1)[order], weights[order % PAIRS]
        self._model.to_user_scale(draws)
        evidence = DeferredEvidence(self._log_evidence if self._model.traits.proper else None)
        return NestedDraws(draws, weights / weights.sum(), evidence)

    @serial_blas
    def _log_evidence(self) -> float:
        require_unchanged(self._model)
        constant = self._model.log_constant + (self._model.coordinates.dim - 1) * LOG_2PI / 2
        try:
            return self._log_mass + constant + self._central.log_mass()
        except ValueError as refusal:
            raise InferenceError(str(refusal)) from None

    def _mass_below(self, power: float) -> Array:
        densities = np.exp(power * self._heights)
        return np.append(0, np.cumsum((densities[1:] + densities[:-1]) / 2 * np.diff(self._grid)))

    def _quantiles(self, probabilities: Array, power: float) -> Array:
        below = self._mass_below(power)
        return np.interp(probabilities * below[-1], below, self._grid)

    def _nearest(self, ts: Array) -> Indices:
        return np.searchsorted((self._ts[1:] + self._ts[:-1]) / 2, ts)

    def _expand(self, node: Node, axes: Array, threads: int) -> Expansion:
        assert isinstance(self._model, HasCumulants)
        if (rows := self._model.cumulants(node.point)) is None:
            raise NoProfile
        root = self._profile.root(node)
        return Expansion(self._model, rows, node.point, root, axes[:, :-1].T @ root[self._first :], root[:0], threads)


def directions(laplace: Laplace, first: int, threads: int) -> Iterator[tuple[Array, str]]:
    """The functions of a family's parameters that are worth a quadrature, in turn, with their names.

    Two parameters can stand in for each other, as extra zeros and overdispersion do. Their ridge is then an L, with an
    arm where each has no effect left, and only a diagonal cuts across both arms.
    """
    yield _weakest(laplace, first, threads)
    names = laplace.names[first:]
    if len(names) == 2 and len(laplace.coordinates.bounds.bounded):
        one, other = laplace.internal_precision.dense_root()[first:]
        yield np.array([1, math.copysign(1, one @ other)]), f"the place on the ridge of {names[0]} and {names[1]}"


@np.errstate(all="ignore")
def _weakest(laplace: Laplace, first: int, threads: int) -> tuple[Array, str]:
    """A parameter as a function of them all, and its name. If they have no bounds, it may be a gap between two."""
    names = laplace.names[first:]
    functions = np.eye(len(names))
    if not len(laplace.coordinates.bounds.bounded):
        functions = functions - np.eye(len(names), k=-1)
        names = [f"the gap below {name}" for name in names]
    loadings = functions @ laplace.internal_precision.dense_root()[first:]
    moves = laplace.internal_precision.unwhiten(PROBE_SDS * loadings / np.linalg.norm(loadings, axis=1)[:, None])
    falls = laplace.value - laplace.model.target(threads).values(laplace.centre + np.vstack([moves, -moves]))
    weakest = np.nan_to_num(np.abs(np.log(falls / (PROBE_SDS**2 / 2))), nan=np.inf).argmax() % len(names)
    return functions[weakest], names[weakest]


def _hermite(x: Array, knots: Array, values: Array, slopes: Array) -> Array:
    """The cubic through rows of values and slopes at the knots. Importing SciPy's would take longer than the fit."""
    k = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    widths = np.diff(knots)[k]
    u, rows = (x - knots[k]) / widths, np.arange(len(x))
    cubics = np.zeros((len(x), 2, len(knots)))
    cubics[rows, 0, k + 1] = u * u * (3 - 2 * u)
    cubics[rows, 0, k] = 1 - cubics[rows, 0, k + 1]
    cubics[rows, 1, k], cubics[rows, 1, k + 1] = widths * u * (1 - u) ** 2, widths * u * u * (u - 1)
    return values[0] + cubics.reshape(len(x), -1) @ np.vstack([values - values[0], slopes])
