"""Adaptive importance sampling. A few draws may vouch for Laplace, and more of them may stand in for it.

The efficiency is the share of the draws that are effective. It decides whether to adapt the proposal, how many draws
to allow, and when to leave the posterior to MCMC. Those choices bear on the cost alone: an answer is returned only once
its own Monte Carlo errors keep the promise.
"""

import itertools
import math

import numpy as np

from fastlap._core.util.order import weighted_errors
from fastlap._util.types import Array
from fastlap.engine.importance.components import NO_WEIGHT, Component
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.mirrored import HasMirroredTarget
from fastlap.engine.importance.population import population_proposal
from fastlap.engine.importance.proposal import Proposal
from fastlap.engine.importance.straightening import Straightened, straightened
from fastlap.engine.laplace.gradient_draws import centre_of_mass
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.stand_in import Tilted
from fastlap.engine.promise import GROWTH_STEP, TAILS, growth_needed, padded_growth
from fastlap.engine.results.answers import Weighted
from fastlap.engine.results.diagnostics import AMPLE_SUPPORT, pareto_k
from fastlap.engine.results.next_order import NextOrder

# The pilot's size, for each two modes. A model of unknown shape gets more, as a small part may be unlike the rest.
PILOT_DRAWS = 2048
PILOT_DRAWS_IF_KNOWN_SHAPE = 512
# The larger pilot begins with one of this many parts, which is enough to adapt to, or to show that Laplace will not do.
PILOT_PARTS = 2
# An adapted proposal is judged on at least this many draws.
LEAST_ADAPTED_DRAWS = 1024
# The errors are first estimated from this many. Even a normal posterior takes one or two thousand independent draws.
FIRST_DRAWS = 4000
# Uneven weights get at most this many draws, by when MCMC would usually have finished.
MAX_DRAWS = 24_000
# Even weights get up to this many, so long as the draws hold at most MAX_EVEN_VALUES numbers, which take 32 MB.
MAX_EVEN_DRAWS = 500_000
MAX_EVEN_VALUES = 2**22
# One extension multiplies the draws by at most this, since the errors that ask for more are then poorly known.
MOST_GROWTH = 5
# The noisiest errors ask for the most growth, and so overstate it. A user's function may be costly, so its draws grow
# by only this power of what is asked. One with no gradient is likely to be in Python, and gets less padding too.
CAUTIOUS_POWER = 0.5
# With more coordinates than this, the promise usually takes this many effective draws.
MANY_COORDINATES = 12
USUAL_EFFECTIVE_DRAWS = 3600
# A target that takes fewer nanoseconds than this for each coordinate costs less than the proposal does.
CHEAP_NANOSECONDS = 50

# Below these efficiencies MCMC is cheaper: before the proposal is adapted, and after. A user's function may have tails
# or gradients that make MCMC slow, so the first limit serves it throughout.
HOPELESS = 0.08
WORTHWHILE = 0.25
# Weights with a light tail give reliable moments to adapt to, even at a third of the first limit.
HOPELESS_IF_LIGHT_TAILED = HOPELESS / 3
# Above this efficiency the proposal is left alone. Its heavy tails waste up to a third of the draws in any case.
GOOD_ENOUGH = 0.55
# For a model of unknown shape, the first proposal must also reach this share of the efficiency that a normal posterior
# would give. A smaller loss than that above can hide a thinly drawn tail, whose quantile then takes twice the draws.
NEARLY_NORMAL = 0.92
# With more coordinates than this, a pilot's moments are too noisy to mend so small a loss.
MOST_FINELY_ADAPTED = 30
# With more than this, they are too noisy to improve on the centre that the gradients give.
MOST_ADAPTED = 64
# The pilot is adapted at most this often.
PILOT_ADAPTATIONS = 2
# It is adapted once more if the errors ask for this many times the draws, since that may be the cheaper way.
GROWTH_WORTH_ADAPTING = 3

# Up to this Pareto k the weights have a variance, and the central limit theorem gives the errors.
MAX_PARETO_K = 0.5
# Past it the errors are too small more often than not, and grow by this share for each unit of k, up to one unit.
ERROR_INFLATION = 8
# Where the posterior may bend, MCMC with a gradient is the safer way past this k. On bananas of ten coordinates, most
# wrong answers had more.
MAX_PARETO_K_IF_BENT = 0.6
# Past this k it takes at least this many draws, which cut the worst rate of wrong answers on those bananas from 2.7% to
# 1.3%. Both keep the promise, so a function with no gradient, which is likely to be slow, is spared them.
SUSPECT_PARETO_K = 0.3
LEAST_DRAWS_IF_BENT = 10_000

# One draw may hold this share of a variance from this many sds out. If it does so among this many draws, then the
# most that are allowed would not dilute it enough, and the longest chains would go that far only a few times.
OUTLIER_SHARE = 1 / 3
OUTLIER_SDS = 100
OUTLIER_DRAWS = 100_000

# Systematic resampling begins at a random share of its first stride, which is kept this far from both ends.
PHASE_MARGIN = 1e-6


class ImportanceSampler:
    """Draws a pilot at once, on the model's internal scale. The next-order `terms`, if there are any, may aim it.

    `draws` holds the latest draws, all from the current proposal. Once the posterior has been straightened, both
    are in those coordinates. `heavy_tail` names a quantity that many draws have shown to have no variance within reach.
    """

    def __init__(
        self, model: Model, modes: list[LocalGaussian], terms: NextOrder | None, rng: np.random.Generator, threads: int
    ) -> None:
        self._model, self._rng = model, rng
        self._target = model.target(threads)
        self._mirrored = model.mirrored_target(threads) if isinstance(model, HasMirroredTarget) else None
        self._is_aimed = False  # whether the proposal is the model's own
        self._proposal, size = self._first_proposal(modes, terms)
        self._only_mode = modes[0] if len(modes) == 1 else None
        self._straightened: Straightened | None = None
        self._is_grown = False  # whether the proposal is a population's
        self.draws = self._draw(size if model.traits.known_shape else size // PILOT_PARTS)
        self._pilot_size = size
        # These describe the weighted second moments: the shape of their tail, and how many draws their errors rest on.
        self._second_moment_k: float | None = None
        self._error_support = 0.0
        self._has_outlier = False
        self.heavy_tail: str | None = None

    def complete_pilot(self) -> bool:
        """Draw the rest of the pilot, as it takes to vouch for Laplace. Return whether there was any."""
        is_short = len(self.draws.points) < self._pilot_size
        self._extend_to(self._pilot_size)
        return is_short

    def answer(self, may_straighten: bool = True) -> Weighted | None:
        """The weighted draws, once they keep the promise; None if they cannot, or not for less than MCMC."""
        answer = self._answer_around_modes()
        if answer is None and may_straighten and self._straighten():
            answer = self._draw_until_precise()
        return answer

    def answer_by_population(self) -> Weighted | None:
        """The same from a mixture that is grown from the present proposal, to follow the posterior's shape."""
        grown = population_proposal(self._target, self._proposal, self._rng)
        if grown is None:
            return None
        self._proposal, self.draws = grown
        self._is_grown = True
        return self._draw_until_precise()

    def _answer_around_modes(self) -> Weighted | None:
        if self._is_wide_and_regular and self._is_cheap and not self._beats_mcmc:
            return None
        if not self._model.traits.known_shape:
            self._recentre()
            if self.draws.efficiency_of_bulk < HOPELESS_IF_LIGHT_TAILED:
                return None
            if not self._may_adapt and self._is_cheap and self.draws.efficiency_of_bulk < GOOD_ENOUGH:
                return None
        self._adapt_to_pilot()
        answer = self._draw_until_precise()
        # One draw far along a ridge that was overlooked is enough to spoil the weights, and to show where it is.
        if answer is None and self._add_ridges():
            answer = self._draw_until_precise()
        return answer

    @property
    def spanned(self) -> list[int]:
        """The coordinate that the draws move with over all its range, if there is one."""
        return [self._straightened.scale] if self._straightened and self._straightened.spans_scale else []

    def describe(self) -> str:
        if self._second_moment_k is None or self._second_moment_k == -math.inf:
            return self.draws.describe()
        return f"{self.draws.describe()}, and {self._second_moment_k:.2f} for second moments"

    def _first_proposal(self, modes: list[LocalGaussian], terms: NextOrder | None) -> tuple[Proposal, int]:
        """The model's own proposal if it has one, and the size of the pilot."""
        laplace = modes[0].laplace if len(modes) == 1 else None
        if laplace and self._mirrored and (own := self._mirrored.proposal(laplace, terms)):
            (component, size), self._is_aimed = own, True
            return Proposal([component], np.ones(1)), size
        size = PILOT_DRAWS_IF_KNOWN_SHAPE if self._model.traits.known_shape else PILOT_DRAWS
        return Proposal.around(modes), size * math.ceil(len(modes) / 2)

    @property
    def _is_cheap(self) -> bool:
        """Whether the proposal costs more than the target does. A user's function of unknown cost is not cheap."""
        traits = self._model.traits
        is_known = traits.known_shape or traits.nanoseconds > 0
        return is_known and traits.nanoseconds < CHEAP_NANOSECONDS * self._target.dim

    @property
    def _may_adapt(self) -> bool:
        """Whether the weighted moments could improve on what is known without them."""
        return self._model.traits.known_shape or not self._target.order or self._target.dim <= MOST_ADAPTED

    def _may_miss_a_bend(self, least_k: float) -> bool:
        """Whether a tail this heavy may stand for mass that curves out of the proposal's reach, as a banana's arms do.

        The errors cannot show that. Nearly even weights can have a large Pareto k too, but only by chance.
        """
        draws = self.draws
        is_uneven = draws.efficiency < NEARLY_NORMAL * draws.efficiency_if_normal
        return not self._model.traits.known_shape and is_uneven and draws.pareto_k > least_k

    @property
    def _first_good_enough(self) -> float:
        """The efficiency at which the pilot is not adapted at all. Adapting would lose an aimed proposal's tails."""
        if self._is_aimed:
            return WORTHWHILE
        if self._model.traits.known_shape or self._target.dim > MOST_FINELY_ADAPTED:
            return GOOD_ENOUGH
        return max(GOOD_ENOUGH, NEARLY_NORMAL * self.draws.efficiency_if_normal)

    @property
    def _is_wide_and_regular(self) -> bool:
        """Whether there are many coordinates and no funnel, so that the costs of both samplers are predictable."""
        return self._model.traits.funnel_free and self._model.coordinates.dim > MANY_COORDINATES

    @property
    def _beats_mcmc(self) -> bool:
        """If weights this even need many draws, then the posterior is hard, and MCMC would need as many.

        A population's and an aimed proposal's are less even by design, as they spend many draws on the tails.
        """
        least_efficiency = GOOD_ENOUGH if self._model.traits.funnel_free and not self._is_aimed else WORTHWHILE
        return self._is_grown or self.draws.efficiency > least_efficiency

    @property
    def _budget(self) -> int:
        """The most draws that are worth making at the present efficiency."""
        if self._beats_mcmc:
            return max(MAX_DRAWS, min(MAX_EVEN_DRAWS, MAX_EVEN_VALUES // self._model.coordinates.dim))
        least_efficiency = WORTHWHILE if self._model.traits.known_shape else HOPELESS
        return MAX_DRAWS if self.draws.efficiency > least_efficiency else 0

    def _adapt_to_pilot(self) -> None:
        """Add any ridges, and move the proposal while its weights are uneven but still usable."""
        good_enough = self._first_good_enough
        if self.draws.efficiency >= good_enough:  # no draw is wasted then, and more of them show a ridge better
            self.complete_pilot()
        self._add_ridges()
        for _ in range(PILOT_ADAPTATIONS):
            if self.draws.efficiency >= good_enough or not self._may_adapt:
                break
            if self.draws.efficiency > (HOPELESS_IF_LIGHT_TAILED if self.draws.pareto_k < MAX_PARETO_K else HOPELESS):
                self._adapt()
            good_enough = GOOD_ENOUGH

    def _draw_until_precise(self) -> Weighted | None:
        size, may_adapt = FIRST_DRAWS, self._may_adapt and not self._is_grown
        is_predictable = (self._is_wide_and_regular or not self._may_adapt) and not self._is_aimed
        if is_predictable and self.draws.efficiency > WORTHWHILE:  # this spares a first look that would fail
            size = max(size, int(USUAL_EFFECTIVE_DRAWS / self.draws.efficiency))
        while size <= self._budget:
            self._extend_to(size)
            size = len(self.draws.points)
            if self.draws.pareto_k > MAX_PARETO_K and not self._beats_mcmc:
                return None
            answer, errors = self._answer_and_errors()
            if self._has_outlier and size >= OUTLIER_DRAWS:
                names, row = self._model.coordinates.names, int(errors[:, 1].argmax())
                self.heavy_tail = names[row] if row < len(names) else "a prediction or band"
                return None
            growth = self._growth_needed(errors)
            if growth is None:
                return None
            if growth == 1:
                return answer
            if growth > GROWTH_WORTH_ADAPTING and may_adapt:
                self._adapt()
                may_adapt = False
                growth = 2  # the old errors say nothing of the new proposal
            size = self._next_size(size, growth)
        return None

    def _growth_needed(self, errors: Array) -> float | None:
        """How many times more draws the promise takes, or None if the errors cannot be trusted to say."""
        assert self._second_moment_k is not None
        excess = max(self.draws.pareto_k, self._second_moment_k) - MAX_PARETO_K
        is_supported = self._error_support >= AMPLE_SUPPORT
        if self._may_miss_a_bend(MAX_PARETO_K):
            if self.draws.pareto_k > MAX_PARETO_K_IF_BENT and self._target.order:
                return None
            is_supported = is_supported and len(self.draws.points) >= MAX_DRAWS
        if excess <= 0 or is_supported:
            is_short = self._target.order and len(self.draws.points) < LEAST_DRAWS_IF_BENT
            return max(growth_needed(errors), 2 if is_short and self._may_miss_a_bend(SUSPECT_PARETO_K) else 1)
        if not self._beats_mcmc:
            return None
        growth = growth_needed(errors * (1 + ERROR_INFLATION * min(excess, 1)))
        # A short run may simply not have met the far tail yet, so it is doubled whatever its errors say.
        return max(growth, 2) if len(self.draws.points) < MAX_DRAWS else growth

    def _next_size(self, size: int, growth: float) -> int:
        """It is cut to the budget if that still allows the smallest extension, and otherwise goes past the budget."""
        if self._model.traits.known_shape:
            factor = padded_growth(growth)
        elif self._target.order:
            factor = padded_growth(growth**CAUTIOUS_POWER)
        else:
            factor = GROWTH_STEP * growth**CAUTIOUS_POWER
        wanted = int(min(factor, MOST_GROWTH) * size)
        return min(wanted, self._budget) if padded_growth(1) * size < self._budget else wanted

    def _add_ridges(self) -> bool:
        """Whether the proposal has gained an axis for a thin, heavy tail. If so, the draws begin again."""
        if self._model.traits.log_concave or not self.draws.ess:
            return False
        extended = self._proposal.with_ridges(self._target, self._model.traits.relative_error, self.draws)
        if extended is self._proposal:
            return False
        self._proposal = extended
        self.draws = self._draw(FIRST_DRAWS)
        return True

    def _adapt(self) -> None:
        """Move the proposal to the weighted moments and draw again, but go back if that halves the efficiency."""
        old_proposal, old_efficiency = self._proposal, self.draws.efficiency
        self._proposal = old_proposal.adapted(self.draws)
        self.draws = self._draw(max(len(self.draws.points), LEAST_ADAPTED_DRAWS))
        if self.draws.efficiency < old_efficiency / 2:  # as when a spike's tails take in a slab, and widen it
            self._proposal = old_proposal
            self.draws = self._draw(len(self.draws.points))

    def _straighten(self) -> bool:
        """Begin again in coordinates that move with one parameter. Return whether the weights are even there."""
        model, dim = self._model, self._target.dim
        if model.traits.known_shape or self._only_mode is None:
            return False
        bounds = model.coordinates.bounds
        self._straightened = straightened(self._target, model.traits.relative_error, self._only_mode, bounds)
        if self._straightened is None:
            return False
        self._proposal = Proposal([Component(np.zeros(dim), DensePrecision(np.eye(dim)))], np.ones(1))
        self.draws, self._second_moment_k = self._draw(LEAST_ADAPTED_DRAWS), None
        if HOPELESS < self.draws.efficiency < GOOD_ENOUGH:
            self._adapt()
        return self.draws.efficiency > WORTHWHILE

    def _recentre(self) -> None:
        """Move the proposal to where the gradients put the mass, if that evens the weights.

        Among many skewed coordinates the mode is so far from the mean that no weight is left to adapt to.
        """
        mode, is_wide = self._only_mode, self._target.dim > MANY_COORDINATES
        if mode is None or not is_wide or not self._target.order or self.draws.efficiency >= GOOD_ENOUGH:
            return
        centre = centre_of_mass(self._target, mode)
        if centre is not None:
            proposal = Proposal([Component(centre, mode.precision)], np.ones(1))
            draws = proposal.draw(self._target, LEAST_ADAPTED_DRAWS, self._rng)
            if draws.efficiency_of_bulk > self.draws.efficiency_of_bulk:
                self._proposal, self.draws = proposal, draws

    def _extend_to(self, size: int) -> None:
        if size > len(self.draws.points):
            self.draws = self.draws.joined(self._draw(size - len(self.draws.points)))

    def _draw(self, size: int) -> ImportanceDraws:
        return self._proposal.draw(self._straightened or self._target, size, self._rng, self._mirrored)

    def _answer_and_errors(self) -> tuple[Weighted, Array]:
        """The answer, and for each quantity the errors of its mean, its sd and its interval's ends, over its sd."""
        model, draws = self._model, self.draws
        log_mass = draws.log_mass
        if self._mirrored and draws.by_products is not None:  # on the user's scale already, and all finite
            points, weights = draws.points, draws.weights
            derived = self._mirrored.derived(points, draws.by_products)
            resampling_variance = 0.0
        else:
            points, weights = self._on_user_scale()
            if isinstance(model, Tilted):
                weights *= np.exp(-model.log_tilts(draws.points), out=np.zeros(len(weights)), where=weights > 0)
                log_mass, weights = log_mass + math.log(weights.sum()), weights / weights.sum()
            derived = model.derived(points)
            # Predictions come from resampled draws, which adds this variance to the share in a tail.
            resampling_variance = TAILS[0] * TAILS[1] / (6 * len(weights))
        farthest = np.zeros(len(weights))  # each draw's greatest squared distance from any mean, in sds
        errors = [
            weighted_errors(np.ascontiguousarray(quantities), weights, TAILS[0], resampling_variance, farthest)
            for quantities in itertools.chain([points.T], derived)
        ]
        second_moments = weights * farthest
        self._second_moment_k = pareto_k(second_moments) if np.isfinite(second_moments).all() else math.inf
        self._has_outlier = bool(np.any((second_moments > OUTLIER_SHARE) & (farthest > OUTLIER_SDS**2)))
        self._error_support = min(_effective_count(weights**2), _effective_count(second_moments**2))
        log_evidence = log_mass + model.log_constant if model.traits.proper else None
        phase = self._rng.uniform(PHASE_MARGIN, 1 - PHASE_MARGIN)
        return Weighted(points, weights, phase, log_evidence, draws.by_products), np.vstack(errors)

    def _on_user_scale(self) -> tuple[Array, Array]:
        """The points and their weights. One of no weight may be at infinity, so the heaviest takes its place."""
        weights = np.where(self.draws.weights > NO_WEIGHT, self.draws.weights, 0)
        points = self._straightened.points_at(self.draws.points)[0] if self._straightened else self.draws.points
        points = points.copy(order="F")
        points[weights == 0] = points[weights.argmax()]
        self._model.to_user_scale(points)
        return points, weights


def _effective_count(terms: Array) -> float:
    """How many equal terms would make a sum as steady as that of these positive ones."""
    return float(terms.sum() ** 2 / (terms @ terms))
