"""What the rungs of `fit` share, and what each of them returns."""

from typing import NamedTuple

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap.engine.hierarchies.detection import Scale
from fastlap.engine.hierarchies.search import Hierarchy, hierarchy_of
from fastlap.engine.hierarchies.starts import scales_at_start
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import StandardisedPosterior
from fastlap.engine.importance.sampler import OUTLIER_SDS, ImportanceSampler
from fastlap.engine.laplace.approximation import laplace_if_any
from fastlap.engine.laplace.local_gaussian import Shape, main_mode
from fastlap.engine.laplace.mode_search import MAX_MODES, modes_of
from fastlap.engine.mcmc.shortfall import HEAVY_TAIL_REMEDY
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import smoothed
from fastlap.engine.model.stand_in import for_sampling
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import WithHypers, joint_posterior
from fastlap.engine.progress import phase
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.next_order import NextOrder
from fastlap.errors import InferenceError

# With more than this, a climb into a funnel takes seconds, so a model's scales are sought before its mode is.
MOST_CLIMBED_FIRST = 600


class Checked(NamedTuple):
    """An answer that keeps the promise, and the `diagnostics` that show it, as lines of text.

    The printout has none of those. It has any `caveats`, which are sentences, and names the answer's own method unless
    that is better described `by` another phrase.
    """

    answer: Answer
    diagnostics: str
    caveats: tuple[str, ...] = ()
    by: str | None = None


class Declined(NamedTuple):
    """Why a rung could not vouch for an answer, as a clause that can follow "as"."""

    reason: str


class Exploration:
    """What the rungs share: the modes of a posterior, and what earlier rungs have learnt of it.

    Attributes
    ----------
    model
        The user's model.
    joint
        Its posterior, with any Hypers as coordinates.
    sampled
        The same posterior in the coordinates that suit a sampler best. It is `model` itself if its own will do.
    modes
        The modes and shoulders of `sampled`, heaviest first.
    laplace
        The Laplace approximation at the main mode of `model`, if there is one.
    next_order
        The next-order terms at that mode, if a rung has computed them.
    reasons
        Why each rung so far has declined.
    heavy_tail
        The name of a quantity whose variance lies further out than chains would go, if importance draws have shown one.
    """

    def __init__(self, model: UserModel, seed: int, threads: int) -> None:
        self.model, self.seed, self.threads = model, seed, threads
        self.rng = np.random.default_rng([seed, 1])
        self.next_order: NextOrder | None = None
        self.reasons: list[str] = []
        self.heavy_tail: str | None = None
        self._scales_at_start: list[Scale] | None = None
        self.joint = joint_posterior(model)
        self.sampled: Model
        if isinstance(self.joint, WithHypers):
            self.sampled = StandardisedPosterior(Standardisation(self.joint, threads))
            self.modes = self.sampled.modes(self.rng, threads)
        else:
            self.sampled = for_sampling(model)
            self._search_for_modes()
        if self.sampled is model:
            main = main_mode(self.modes)
            self.laplace = main.laplace if main else None
        else:
            self.laplace = laplace_if_any(self.joint, threads)

    @cached_property
    def pilot(self) -> ImportanceSampler | Declined:
        """An importance sampler that has made its first draws, or the reason why there is none."""
        if not 0 < len(self.modes) <= MAX_MODES or any(mode.shape is Shape.ROUGH for mode in self.modes):
            return Declined("there is no Laplace approximation to start from")
        phase("Importance sampling")
        return ImportanceSampler(self.sampled, self.modes, self.next_order, self.rng, self.threads)

    @cached_property
    def hierarchy(self) -> Hierarchy | None:
        """The posterior in coordinates that move with any scales that it has of its own."""
        if self.sampled is not self.model:
            return None
        return hierarchy_of(self.model, self.modes, self.threads, self._scales_at_start)

    def _search_for_modes(self) -> None:
        """A funnel has none to search from, so there the scales are held."""
        model, self.modes = self.sampled, []
        if model.coordinates.dim > MOST_CLIMBED_FIRST and not model.traits.known_shape:
            self._scales_at_start = scales_at_start(model, self.threads)
        if not (self._scales_at_start and self._has_proper_scales()):
            self.modes = modes_of(smoothed(model), self.rng, self.threads, self._has_proper_scales)
        if self.modes:
            vars(self).pop("hierarchy", None)  # it was sought without them
        elif self.hierarchy:
            held = self.hierarchy.given_scales
            modes = [mode for mode in modes_of(held, self.rng, self.threads) if mode.shape is Shape.SMOOTH]
            if len(modes) > 1:  # the coordinates that remove the funnel would hide all but one
                self.modes, self.hierarchy = list(map(held.lump, modes)), None

    def _has_proper_scales(self) -> bool:
        return self.hierarchy is not None and self.hierarchy.is_proper

    @property
    def why(self) -> str:
        """The reasons so far, as a clause to follow the name of a later rung."""
        return f", as {' and '.join(self.reasons)}" if self.reasons else ""


def naming_scales(checked: Checked, hierarchy: Hierarchy) -> Checked:
    held = hierarchy.given_scales
    names = ", ".join(held.original.coordinates.names[scale.coordinate] for scale in held.scales)
    return checked._replace(diagnostics=f"{checked.diagnostics}\nIt was drawn in coordinates that move with {names}.")


def refuse_heavy_tail(name: str | None) -> None:
    if name:
        raise InferenceError(
            f"The sd of {name} cannot be found to the promised accuracy: it rests on single draws that are "
            f"over {OUTLIER_SDS} sds out. {HEAVY_TAIL_REMEDY} For quantiles alone, use `sample`."
        )
