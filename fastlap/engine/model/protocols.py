"""What only some models offer, and several algorithms use. Each comes with what to do for a model that lacks it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util.threads import thread_count
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.errors import InferenceError
from fastlap.priors import Prior

SomeModel = TypeVar("SomeModel", bound=Model)


class HasSeparatePrior(Model):
    """A model that can tell its prior from its likelihood, as effective dimensions and the theory need."""

    @abstractmethod
    def prior_precision(self, point: Array) -> Array:
        """The prior's part of minus the target's Hessian."""

    @abstractmethod
    def gaussian_prior(self) -> CompiledPrior | None:
        """The log prior on the internal scale, or None unless it is quadratic there."""

    @abstractmethod
    def with_prior(self, prior: Prior) -> Self:
        """The same likelihood under another prior."""


class Refinable(ABC):
    """A model whose target is an approximation, such as a quadrature, that can be made finer."""

    @abstractmethod
    def refined(self, points: Array) -> Self:
        """This model if its target is accurate at these draws on the user's scale, and otherwise a finer one."""


def refined(model: SomeModel, points: Array) -> SomeModel:
    return model.refined(points) if isinstance(model, Refinable) else model


class ExplainsRefusals(ABC):
    """A model that may know why its fit failed, better than the algorithm that gave up."""

    @abstractmethod
    def cause_of_refusal(self) -> str | None:
        """The cause and its remedies, or None to keep the algorithm's own message."""


@contextmanager
def explaining_refusals(model: Model) -> Iterator[None]:
    try:
        yield
    except InferenceError as error:
        if isinstance(model, ExplainsRefusals) and (cause := model.cause_of_refusal()):
            raise InferenceError(cause, error.partial) from error
        raise


class ReadsOutsideData(ABC):
    """A model that may read data which it does not own, such as a file or the partitions on a cluster."""

    @property
    @abstractmethod
    def owns_data(self) -> bool:
        """If it does not, a result must take what it needs at once, since the data may change or go."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Raise an error if the data's owner has changed them."""


def owns_data(model: Model) -> bool:
    return not isinstance(model, ReadsOutsideData) or model.owns_data


def require_unchanged(model: Model) -> None:
    if isinstance(model, ReadsOutsideData):
        model.require_unchanged()


class RunsUserCode(Model):
    """A model whose target is a user's function. It may raise, and its compiled form may differ from its Python."""

    @abstractmethod
    def prepared(self) -> Self:
        """A copy that serves one public call, and runs the function as its globals now stand. It is its own copy.

        Its target rejects a point at which the function raises, and keeps that point for `judge_exceptions`.
        """

    @abstractmethod
    def unprepared(self) -> Self:
        """The model as the user has it, which is what a result keeps."""

    @property
    @abstractmethod
    def compiled(self) -> bool:
        """Whether the target runs without Python, and so on several threads."""

    @property
    def obstacle(self) -> str | None:
        """What keeps the target in Python and what to write instead, in sentences. A long run prints it once."""
        return None

    @abstractmethod
    def smoothed(self) -> Self:
        """A nearly equal model to search for modes in, if this prepared one has small jumps. Otherwise itself."""

    @abstractmethod
    def verify_at(self, points: Array) -> bool:
        """Whether the compiled target agrees with the user's code around these draws, on the user's scale.

        If it does not, the model runs that code in a slower way from then on.
        """

    @abstractmethod
    def recovers_from(self, error: Exception) -> bool:
        """Whether this error from a run means only that the model has turned to a slower way to run the user's code."""

    @abstractmethod
    def judge_exceptions(self, points: Array, refusal: Exception | None = None) -> None:
        """Raise the user's own exception, if the function has raised one within reach of these draws.

        If it has raised only further out, a `refusal` gets a note of that.
        """

    @abstractmethod
    def expect_posterior_at(self, draws: Callable[[], Array]) -> None:
        """`judge_exceptions` at these draws now, and also as more exceptions come if the run is a slow one."""

    @abstractmethod
    def allow_for_noise(self, relative_error: float) -> None:
        """Have a prepared copy's traits own to this error, which has been measured at the mode, if it is the larger."""

    @abstractmethod
    def require_value(self, point: Array, value: float) -> None:
        """Raise an error unless the target still has the value that a fit found at this point on the internal scale."""


def prepared(model: SomeModel) -> SomeModel:
    return model.prepared() if isinstance(model, RunsUserCode) else model


def unprepared(model: SomeModel) -> SomeModel:
    return model.unprepared() if isinstance(model, RunsUserCode) else model


def smoothed(model: SomeModel) -> SomeModel:
    return model.smoothed() if isinstance(model, RunsUserCode) else model


def allow_for_noise(model: Model, relative_error: float) -> None:
    if isinstance(model, RunsUserCode):
        model.allow_for_noise(relative_error)


def usable_threads(model: Model, threads: int | None) -> int:
    count = thread_count(threads)
    return 1 if model.traits.one_thread or (isinstance(model, RunsUserCode) and not model.compiled) else count
