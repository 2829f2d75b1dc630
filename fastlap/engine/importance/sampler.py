"""The ladder's middle rung. A few importance draws may vouch for Laplace; more of them may stand in for it."""

import math

import numpy as np

from fastlap._core.util.order import weighted_errors
from fastlap._util.types import Array
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.mirrored import HasMirroredTarget
from fastlap.engine.importance.proposal import Proposal
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.model.contract import Model
from fastlap.engine.promise import TAILS, growth_needed
from fastlap.engine.results.answers import Weighted
from fastlap.engine.results.diagnostics import AMPLE_SUPPORT, pareto_k
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.next_order import NextOrder

PILOT_DRAWS = {False: 512, True: 2048}  # by whether the model is opaque, and could have any shape
FIRST_DRAWS, MAX_DRAWS, MAX_EVEN_DRAWS = 4000, 24_000, 500_000
MAX_VALUES = 2**22
MANY, USUALLY_NEEDED = 12, 3600  # coordinates, and the effective draws that they take
# Below these shares of effective draws, MCMC is cheaper: before the proposal is adapted, and after. A user's function
# may have tails or gradients that make MCMC slow, so the first share serves it throughout.
HOPELESS, WORTHWHILE = 0.08, 0.25
GOOD_ENOUGH = 0.55  # above this share, it is left alone
MAX_PARETO_K = 0.5  # for the central limit theorem to give the errors

# If the ratio of the posterior to Laplace has sd chi, then by Cauchy and Schwarz no mean is off by more than chi sds,
# no sd by more than 0.71 chi, and no end of a 95% interval by more than 2.7 chi.
MAX_CHI = 0.05
MAX_BOUNDED_SD = 0.1  # up to which the map through a bound is as good as linear


class Importance:
    """Draws on the model's internal scale. `draws` are the latest. The next-order `terms` may aim them."""

    def __init__(
        self, model: Model, modes: list[LocalGaussian], terms: NextOrder | None, rng: np.random.Generator, threads: int
    ) -> None:
        self._model, self._target, self._rng = model, model.target(threads), rng
        self._mirrored = model.mirrored_target(threads) if isinstance(model, HasMirroredTarget) else None
        if terms and self._mirrored and (own := self._mirrored.proposal(terms)):
            component, size = own
            self._proposal = Proposal([component], np.ones(1))
            self.draws = self._draw(size)
        else:
            self._proposal = Proposal.around(modes)
            self.draws = self._draw(PILOT_DRAWS[not model.traits.known_shape] * math.ceil(len(modes) / 2))
        self.second_moment_k, self._support = -math.inf, 0.0

    def laplace_error(self, laplace: Laplace) -> float:
        """chi, with two standard errors added; or infinity if it does not tell the whole story."""
        draws, (gaussian, squares) = self.draws, self.draws.under(laplace)
        # chi^2 itself is infinite under any tail that is heavier than a normal's, so far draws are judged apart.
        near = squares < (math.sqrt(self._model.coordinates.dim) + 5) ** 2
        if (
            draws.weights[~near] @ squares[~near] > 0.01
            or (laplace.sd[self._model.coordinates.bounds.bounded] > MAX_BOUNDED_SD).any()
        ):
            return math.inf
        terms = np.divide((draws.weights - gaussian) ** 2, gaussian, out=np.zeros(len(near)), where=near)
        return math.sqrt(terms.sum() + 2 * draws.standard_error(terms - terms.mean()))

    def answer(self) -> Weighted | None:
        """The weighted draws, once they keep the promise; None if they cannot, or not for less than MCMC."""
        model = self._model
        if (
            model.traits.funnel_free
            and model.coordinates.dim > MANY
            and model.traits.nanoseconds < 50 * model.coordinates.dim
            and self._efficiency < GOOD_ENOUGH
        ):
            return None  # the target takes less time than the proposal, so MCMC is the cheaper repair
        self._find_ridges()
        for _ in range(2):
            hopeless = HOPELESS / (3 if self.draws.pareto_k < MAX_PARETO_K else 1)
            if hopeless < self._efficiency < GOOD_ENOUGH:
                self._adapt()
        # One draw far along a ridge that was overlooked is enough to spoil the weights, and to show where it is.
        return self._enough() or (self._enough() if self._find_ridges() else None)

    def describe(self) -> str:
        second = f", and {self.second_moment_k:.2f} for second moments" if self.second_moment_k > -math.inf else ""
        return self.draws.describe() + second

    @property
    def _efficiency(self) -> float:
        return self.draws.ess / len(self.draws.points)

    @property
    def _beats_mcmc(self) -> bool:
        """If weights this even need many draws, then the posterior is hard, and MCMC would need as many."""
        return self._efficiency > (GOOD_ENOUGH if self._model.traits.funnel_free else WORTHWHILE)

    @property
    def _budget(self) -> int:
        if self._beats_mcmc:
            return max(MAX_DRAWS, min(MAX_EVEN_DRAWS, MAX_VALUES // self._model.coordinates.dim))
        return MAX_DRAWS if self._efficiency > (HOPELESS if not self._model.traits.known_shape else WORTHWHILE) else 0

    def _enough(self) -> Weighted | None:
        size, may_adapt = FIRST_DRAWS, True
        if self._model.traits.funnel_free and self._model.coordinates.dim > MANY and self._efficiency > WORTHWHILE:
            size = max(size, int(USUALLY_NEEDED / self._efficiency))  # which spares a first look that would fail
        while size <= self._budget:
            if size > len(self.draws.points):
                self.draws = self.draws.joined(self._draw(size - len(self.draws.points)))
            if self.draws.pareto_k > MAX_PARETO_K and not self._beats_mcmc:
                break
            result, errors = self._weighted()
            size, excess = len(self.draws.points), max(self.draws.pareto_k, self.second_moment_k) - MAX_PARETO_K
            if excess <= 0 or self._support >= AMPLE_SUPPORT:
                growth = growth_needed(errors)
            elif self._beats_mcmc:  # under a heavy tail the errors are too small more often than not
                growth = max(growth_needed(errors * (1 + 8 * min(excess, 1))), 2 if size < MAX_DRAWS else 1)
            else:
                break
            if growth == 1:
                return result
            if growth > 3 and may_adapt:
                self._adapt()
                growth, may_adapt = 2, False
            wanted = int(np.clip(1.15 * growth, 1.3, 5) * size)
            size = min(wanted, self._budget) if 1.3 * size < self._budget else wanted
        return None

    def _find_ridges(self) -> bool:
        if self._model.traits.log_concave or not self.draws.ess:
            return False
        before, self._proposal = self._proposal, self._proposal.with_ridges(self._target, self.draws)
        if self._proposal is not before:
            self.draws = self._draw(FIRST_DRAWS)
        return self._proposal is not before

    def _adapt(self) -> None:
        before, efficiency, self._proposal = self._proposal, self._efficiency, self._proposal.adapted(self.draws)
        self.draws = self._draw(max(len(self.draws.points), 1024))
        if self._efficiency < efficiency / 2:  # as when a spike's tails take in a slab, and widen it
            self._proposal = before
            self.draws = self._draw(len(self.draws.points))

    def _draw(self, size: int) -> ImportanceDraws:
        return self._proposal.draw(self._target, size, self._rng, self._mirrored)

    def _weighted(self) -> tuple[Weighted, Array]:
        """The answer, and for each quantity the errors of its mean, its sd and its interval's ends, over its sd."""
        model, draws = self._model, self.draws
        points, weights, by_products = draws.points, draws.weights, draws.by_products
        if self._mirrored and by_products is not None:  # on the user's scale already, and all finite
            derived, resampling = self._mirrored.derived(points, by_products), 0.0
        else:
            # A draw of no weight may be anywhere, even at infinity; one that counts takes its place.
            weights, points = np.where(weights > 1e-200, weights, 0), points.copy(order="F")
            points[weights == 0] = points[weights.argmax()]
            model.to_user_scale(points)
            # Predictions come from resampled draws, which adds this variance to the share in a tail.
            derived, resampling = list(model.derived(points)), TAILS[0] * TAILS[1] / (6 * len(weights))
        farthest = np.zeros(len(weights))
        errors = [
            weighted_errors(np.ascontiguousarray(quantities), weights, TAILS[0], resampling, farthest)
            for quantities in [points.T, *derived]
        ]
        farthest *= weights
        self.second_moment_k = pareto_k(farthest) if np.isfinite(farthest).all() else math.inf
        self._support = min(squares.sum() ** 2 / (squares @ squares) for squares in (weights**2, farthest**2))
        log_evidence = draws.log_mass + model.log_constant if model.traits.proper else None
        return Weighted(points, weights, self._rng.uniform(1e-6, 1 - 1e-6), log_evidence, by_products), np.vstack(
            errors
        )
