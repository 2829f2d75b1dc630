"""A posterior that is found only when something needs more of it than its mode."""

from collections.abc import Callable

from fastlap._util.lazy import cached_property
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.posterior import Posterior, PosteriorData


class PendingPosterior(PosteriorData):
    """The `laplace` of a model without Hypers, and a function that fits it. That must always give the same result."""

    def __init__(self, model: UserModel, laplace: Laplace, fit: Callable[[], Posterior]) -> None:
        self.names, self.notes, self.axes = list(model.coordinates.names), model.notes(), {}
        self.model, self.laplace = model, laplace
        self._fit = fit

    @cached_property
    def _found(self) -> PosteriorData:
        return self._fit()._data

    @cached_property
    def answer(self) -> Answer:  # type: ignore[override]
        return self._found.answer

    @cached_property
    def check(self) -> str:  # type: ignore[override]
        return self._found.check

    @cached_property
    def diagnostics(self) -> str:  # type: ignore[override]
        return self._found.diagnostics
