"""A proposal that follows a curved or cut-off posterior of few coordinates, by population Monte Carlo.

Each round draws from a mixture, and fits the next one to the weighted draws. The components' heavy tails reach a little
past what is covered, so the mixture grows along a ridge from round to round, until no draw finds more. It needs no
gradient, and no Gaussian that fits at the mode.
"""

import numpy as np

from fastlap._core.simd import simd
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.importance.components import NO_WEIGHT, Component
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.gaussian_mixture import fitted_mixture
from fastlap.engine.importance.proposal import Proposal
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.results.diagnostics import pareto_k

# With more coordinates, the draws of a few rounds are too few to fit a mixture's covariances.
MAX_DIM = 10
# A round has the first of these sizes. After one with too few effective draws to fit several components, it grows.
FIRST_ROUND_DRAWS = 2500
MAX_ROUND_DRAWS = 12_000
AMPLE_EFFECTIVE_DRAWS = 400
ROUND_GROWTH = 1.25
# A ridge that is a hundred times as long as its first Gaussian takes about twelve rounds.
MAX_ROUNDS = 24
# The mixture has settled once rounds in a row, all with a tail this light, have had this many effective draws. That
# takes two rounds if it fits well, and leaves more for one that does not to improve in.
SETTLED_DRAWS = 2500
SETTLED_PARETO_K = 0.4
# The same for the leaning weights. Without this test, a severe banana got an answer on only 14 seeds of 30.
SETTLED_LEANING_K = 0.5

# A mixture is fitted to the draws of this many rounds, which are thinned by their weights to at most this many.
POOLED_ROUNDS = 3
FITTED_DRAWS = 4000
# It has a component for this many effective draws per coordinate. With fewer, those on thin arms come out too narrow.
DRAWS_PER_COMPONENT = 15
# Each adds to the cost of every draw.
MAX_COMPONENTS = 20
# Weights are cut so that at least this many draws per coordinate count.
LEAST_COUNTED = 10
# A component is this much wider than the draws that it is fitted to.
WIDENING = 1.2
# Weights are multiplied by this power of one plus a draw's mean square. One is about the best for variances. Two leans
# further out, so that the rounds push on along thin arms: with one, a banana's often went unseen.
LEAN = 2
# For each draw that goes by the components' shares, this many are shared equally, which favours the ends of a ridge.
EQUAL_PORTION = 0.3
# The first proposal keeps this share of the draws, so that no known mode is lost.
FIRST_SHARE = 0.05


def population_proposal(
    target: Target, first: Proposal, rng: np.random.Generator
) -> tuple[Proposal, ImportanceDraws] | None:
    """The mixture that grows from the `first` proposal, with its latest draws; or None if it does not settle."""
    proposal, size, settled = first, FIRST_ROUND_DRAWS, 0.0
    rounds: list[ImportanceDraws] = []
    for _ in range(MAX_ROUNDS):
        draws = proposal.draw(target, size, rng)
        settled = settled + draws.ess if _has_light_tails(draws) else 0
        if settled > SETTLED_DRAWS:
            return proposal, draws
        if np.count_nonzero(draws.values > -np.inf) < LEAST_COUNTED * target.dim:
            return None
        if draws.ess < AMPLE_EFFECTIVE_DRAWS:
            size = min(int(ROUND_GROWTH * size), MAX_ROUND_DRAWS)
        rounds = [*rounds, draws][-POOLED_ROUNDS:]
        try:
            proposal = _fitted_proposal(rounds, rng).mixed_with(first, FIRST_SHARE)
        except np.linalg.LinAlgError:  # the draws' spreads differ by more than rounding allows
            return None
    return None


def _has_light_tails(draws: ImportanceDraws) -> bool:
    """Whether the weights do, even as they lean outwards. While an arm is still being found, only those show it."""
    if not draws.pareto_k < SETTLED_PARETO_K:
        return False
    points, weights = draws.points[draws.weights > NO_WEIGHT], draws.weights[draws.weights > NO_WEIGHT]
    squares = np.square(points - weights @ points)
    return pareto_k(weights * (1 + (squares / (weights @ squares)).mean(axis=1)) ** LEAN) < SETTLED_LEANING_K


def _fitted_proposal(rounds: list[ImportanceDraws], rng: np.random.Generator) -> Proposal:
    """A mixture for the weighted draws of these rounds, which leans towards the outlying ones."""
    points = np.vstack([draws.points for draws in rounds])
    dim = points.shape[1]
    weights = np.concatenate([_cut(draws.values - draws.log_densities, LEAST_COUNTED * dim) for draws in rounds])
    points, weights = points[weights > NO_WEIGHT], weights[weights > NO_WEIGHT]
    mean = np.average(points, axis=0, weights=weights)
    whole = DensePrecision.from_covariance((points - mean).T * (weights / weights.sum()) @ (points - mean))
    z = whole.whiten(points - mean)

    weights = _cut(np.log(weights) + LEAN * np.log1p(np.square(z).mean(axis=1)), LEAST_COUNTED * dim)
    chances = np.minimum(FITTED_DRAWS * weights / weights.sum(), 1)
    is_kept = rng.random(len(z)) < chances
    counts = _as_counts(weights[is_kept] / chances[is_kept])
    size = int(np.clip(counts.sum() / (DRAWS_PER_COMPONENT * dim), 1, MAX_COMPONENTS))
    shares, centres, roots = fitted_mixture(z[is_kept], counts, size, rng)
    components = [
        Component(centre, DensePrecision(root))
        for centre, root in zip(mean + whole.unwhiten(centres), WIDENING * whole.dense_root() @ roots, strict=True)
    ]
    return Proposal(components, shares + EQUAL_PORTION / len(shares))


def _cut(log_weights: Array, least_count: int) -> Array:
    """Truncated weights (Ionides 2008), as counts. If fewer than this many are effective, that many are made equal."""
    weights = _as_counts(simd.exp(log_weights - log_weights.max()))
    if weights.sum() >= least_count:
        return _as_counts(np.minimum(weights, weights.sum() / np.sqrt(len(weights))))
    return _as_counts(simd.exp(np.minimum(log_weights - np.partition(log_weights, -least_count)[-least_count], 0)))


def _as_counts(weights: Array) -> Array:
    """The weights, scaled to add up to their effective number."""
    return weights * (weights.sum() / (weights @ weights))
