"""What `fit` returns.

To build a richer result on a `Posterior`, as regressions and densities do::

    class MyFit(Posterior):
        _file_kind = "mine"  # by which `fl.load` picks the class

        def __init__(self, posterior: Posterior, design: Design) -> None:
            super().__init__(posterior._data)
            self._design = design  # plain data: `self.model` raises an error once the result has been loaded

        def _to_record(self) -> Fields:
            return super()._to_record() | {"design": self._design.to_record()}

        @classmethod
        def _from_record(cls, record: Record) -> Posterior:
            posterior = Posterior._from_record(record)
            return cls(posterior, Design.from_record(record.record("design"), len(posterior.names)))

Then add the class to `SAVED_CLASSES` in loading.py. Until it is there `save` refuses it, since `fl.load` would.

`_to_record` saves the model's own notes, and not any that a subclass has added to `_notes`. `_require_model(purpose)`
gives the model, or says what it was needed for. A result with an `Answer` of its own passes a `PosteriorData` that it
builds itself, and writes and reads its own fields in place of those of a `Posterior`. _util/record.py explains records.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from fastlap._util import archive, checks
from fastlap._util.atomic import FilePath
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.model.parameters import NamedAxes
from fastlap.engine.model.protocols import owns_data, unprepared
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import MAX_HYPERS
from fastlap.engine.results import export, plots, scale_mixture
from fastlap.engine.results.absent import needs_model
from fastlap.engine.results.answers import Answer, Sampled, Weighted, read_answer
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.named import NamedCoordinates, distinct_count
from fastlap.engine.results.table import Summarised, Summary
from fastlap.engine.results.tails import tail_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The reader of each kind of file. `fl.load` reads with it, and `save` checks with it what it has written. loading.py
# fills it, since the engine cannot import the results of particular models.
READERS: dict[str, Callable[[Record], "Posterior"]] = {}

LazyLaplace: TypeAlias = Laplace | Callable[[], Laplace | None] | None

# Independent draws are exported as this many chains, since ArviZ's diagnostics expect several.
EXPORTED_CHAINS = 4
# More would add little to ArviZ's estimates, and each costs a row of log-likelihoods. The value is not critical.
MAX_EXPORTED_DRAWS = 20_000
# Log-likelihoods are exported unasked up to this many values, which is 1 GiB.
MAX_DEFAULT_LOG_LIKELIHOODS = 2**27
# The most coordinates of any model: its own, a dispersion, and its Hypers.
MAX_COORDINATES = checks.MAX_DIM + 1 + MAX_HYPERS


class ReviewsPosterior(ABC):
    """A model that may have something to say of its posterior, for the printout."""

    @abstractmethod
    def remarks(self, laplace: Laplace | None, answer: Answer) -> list[str]:
        """Lines of text. They are asked for only when they are needed, as they may take another fit."""


class HasObservations(ABC):
    """A model that keeps its observations, and can give the log-likelihood of each."""

    @abstractmethod
    def observation_count(self) -> int | None:
        """The number of observations, or None if they are out of reach."""

    @abstractmethod
    def observations(self, draws: Array) -> export.Observed:
        """The observations, with their log-likelihoods at these rows of coordinates on the user's scale."""


class HasOwnLadder(ABC):
    """A model with so many latent coordinates that it integrates them out itself, by rungs for its structure."""

    @abstractmethod
    def posterior(self, method: str, seed: int, threads: int) -> "Posterior":
        """What `fit` returns."""

    @abstractmethod
    def own_laplace(self, threads: int) -> Laplace:
        """What `laplace` returns."""


@dataclass(eq=False)
class PosteriorData:
    """All that a `Posterior` holds. The `model` is only a convenience, and is None after loading.

    The printout has the model's `notes`, then its remarks on this posterior, and then the `check`. It leaves out the
    `diagnostics`. An answer that rests on no `laplace` may give a function that finds it.
    """

    names: list[str]
    answer: Answer
    check: str
    laplace: LazyLaplace = None
    notes: list[str] = field(default_factory=list)
    known_remarks: list[str] | None = None
    model: UserModel | None = None
    mode: Array | None = field(default=None, kw_only=True)  # if the names are not those of `laplace`
    diagnostics: str = field(kw_only=True)
    axes: NamedAxes = field(default_factory=dict, kw_only=True)

    @classmethod
    def of_model(cls, model: UserModel, laplace: LazyLaplace, answer: Answer, check: str, diagnostics: str) -> Self:
        """The outcome of fitting this model."""
        data = cls(
            [*model.coordinates.names, *model.hypers.values()],
            answer,
            check,
            laplace,
            model.notes(),
            model=unprepared(model),
            diagnostics=diagnostics,
        )
        if not owns_data(model):
            data.remarks()  # found now, so that the printout outlasts the cluster or the file
        return data

    @serial_blas
    def found_laplace(self) -> Laplace | None:
        """The Gaussian at the mode, which is found now if it was put off."""
        laplace = self.laplace = self.laplace() if callable(self.laplace) else self.laplace
        return laplace

    @serial_blas
    def remarks(self) -> list[str]:
        """What the model has to say of its posterior. It is asked once, when that is first needed."""
        if self.known_remarks is None and isinstance(self.model, ReviewsPosterior):
            self.known_remarks = self.model.remarks(self.found_laplace(), self.answer)
        return self.known_remarks or []


class Posterior(Summarised, NamedCoordinates):
    """A posterior distribution, as `fl.fit` returns it.

    All but `laplace` is on the user's scale, within any bounds. A result that `fl.load` has read gives all of this but
    `model`.

    Attributes
    ----------
    names : list of str
        The name of each coordinate, with those of any Hypers last.

    Examples
    --------
    >>> x = np.arange(200) / 100
    >>> post = fl.fit(fl.GLM(x[:, None], np.round(np.exp(1 + x)), family="poisson"), rng=0)
    >>> post.method
    'skew_laplace'
    >>> post.mean.round(1)
    array([1., 1.])
    >>> post.interval(0.9).shape, post.sample(500, rng=0).shape
    ((2, 2), (500, 2))
    """

    _file_kind: ClassVar[str] = "posterior"

    def __init__(self, data: PosteriorData) -> None:
        self._data = data
        self._notes = data.notes
        self.names = data.names

    @property
    def _answer(self) -> Answer:
        return self._data.answer

    @property
    def method(self) -> str:
        """The method that answered.

        It is "exact", "skew_laplace", "expectation_propagation", "nested_laplace", "checked_laplace", "importance" or
        "mcmc". It is "laplace", which is unchecked, only if that was asked for.
        """
        return self._answer.method

    @property
    def check(self) -> str:
        """The last line of the printout: what computed the answer, its numerical error, and any caveat.

        It says nothing of how well the model fits the data.
        """
        return self._data.check

    @property
    def diagnostics(self) -> str:
        """The evidence behind `check`, as lines of text: why quicker methods were passed over, and what was measured.

        The answer has passed every test that they report, so they call for no action.
        """
        return self._data.diagnostics

    @property
    def draws(self) -> Draws | None:
        """The chains and their diagnostics, if MCMC answered."""
        return self._answer.draws if isinstance(self._answer, Sampled) else None

    @cached_property
    def laplace(self) -> Laplace | None:
        """The Gaussian at the mode, on the unconstrained scale. It is None if there is no `mode`."""
        return self._data.found_laplace()

    @cached_property
    def mode(self) -> Array | None:
        """The mode of `laplace`, mapped through the bounds. It is None if there is none, or the model has Hypers."""
        if self.laplace is None or self._data.mode is not None:
            return self._data.mode
        return self.laplace.coordinates.bounds.constrain(self.laplace.mode.copy())

    @cached_property
    def model(self) -> UserModel:
        """The model that was fitted. A loaded result has none, and raises an error."""
        return self._require_model("`model`")

    @property
    @serial_blas
    def mean(self) -> Array:
        """The posterior mean of each coordinate, of shape (dim,)."""
        return self._answer.mean.copy()

    @property
    @serial_blas
    def sd(self) -> Array:
        """The posterior standard deviation of each coordinate, of shape (dim,)."""
        return self._answer.sd.copy()

    @property
    @serial_blas
    def cov(self) -> Array:
        """The posterior covariance matrix, of shape (dim, dim)."""
        return self._answer.cov.copy()

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood by the method that answered. It is None under an improper prior.

        After MCMC it is found by bridge sampling when it is first read, with a standard error of at most 0.1. If that
        cannot be reached, reading it raises `InferenceError`.
        """
        return self._answer.log_evidence

    def interval(self, level: float = 0.95) -> Array:
        """Find an equal-tailed credible interval for each coordinate.

        Parameters
        ----------
        level : float
            The probability of each interval.

        Returns
        -------
        ndarray of shape (dim, 2)
            The lower and upper ends.
        """
        return self._answer.interval(tail_of(level))

    @serial_blas
    def sample(self, size: int, rng: Seed = None) -> Array:
        """Draw from the posterior.

        After importance sampling or MCMC the draws are picked from those that were made, and repeat once they run out.
        Beyond 4000 draws, a warning then says how many are distinct.

        Parameters
        ----------
        size : int
            The number of draws.
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        ndarray of shape (size, dim)
            A row for each draw.
        """
        size = checks.count("size", size, 0)
        checks.result_shape(f"size={size}", size, len(self.names))
        return self._rows_for_user(size, rng)

    def summary(self) -> Summary:
        """Tabulate each mean, sd and 95% interval, with the prior and how the answer was computed.

        Returns
        -------
        str
            What `print` shows. In a notebook it shows as a table.
        """
        low, high = self.interval().T
        columns = {"mean": (self.mean, ".4g"), "sd": (self.sd, ".3g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        return Summary.of(self.names, columns, [*self._notes, *self._data.remarks(), self.check])

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """Plot each coordinate's mean and credible interval. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        level : float
            The probability of each interval.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return plots.intervals(ax, self.names, self.mean, self.interval(level), level)

    @serial_blas
    def save(self, path: FilePath) -> None:
        """Write this result to a file that `fl.load` reads, in this release or any later one.

        The file holds arrays and JSON, with no pickle, and neither the model nor its data. If saving fails or is
        interrupted, a file that was already there stays whole.

        Parameters
        ----------
        path : str or os.PathLike
            Exactly this file is written, with no suffix added. Its directory must exist.

        Raises
        ------
        ValueError
            If the result cannot be saved, as when its formula calls a function of your own.
        OSError
            If the file cannot be written.
        """
        if self._file_kind not in READERS:
            raise ValueError(
                f"A {type(self).__name__} cannot be saved, as fl.load does not know its kind {self._file_kind!r}. "
                "Nothing was written. Use pickle to keep this result."
            )
        archive.save(path, self._file_kind, self._to_record(), READERS[self._file_kind])

    @serial_blas
    def to_arviz(self, *, log_likelihood: bool | None = None, flat: bool = False) -> Any:
        """Export the draws to ArviZ, with a variable for each parameter of `named_draws`. This needs arviz.

        Chains come with their sampler's statistics. Other answers give independent draws, arranged as four chains.
        In a variable's name, an underscore replaces a character that NetCDF refuses, or follows a word such as `chain`
        that ArviZ reserves.

        Parameters
        ----------
        log_likelihood : bool, optional
            Whether to add the log-likelihood of each observation of a GLM, which `az.loo` needs. A row is repeated as
            often as its count. The default adds it if the data are at hand and it has at most 2^27 values.
        flat : bool
            Whether to give the one variable `parameter`, along `name`, in place of one for each named parameter. A
            model whose coordinates were given no names always has this form.

        Returns
        -------
        arviz.InferenceData, or xarray.DataTree from ArviZ 1 on
            It has the group `posterior`, and perhaps `sample_stats`, `log_likelihood` and `observed_data`. A
            regression with its data at hand adds `posterior_predictive`, for as many draws as make 2^24 values.
        """
        values = self._chains()
        return self._exported(values, self._observed(values, log_likelihood), flat)

    def _estimates(self, tail: float) -> tuple[Array, Array, Array]:
        return self._answer.mean, self._answer.sd, self._answer.interval(tail)

    def _random_rows(self, size: int, rng: np.random.Generator) -> Array:
        return self._answer.sample(size, rng)

    def _distinct_rows(self) -> float:
        is_picked = isinstance(self._answer, Sampled | Weighted)
        return distinct_count(self._answer.points) if is_picked else np.inf

    def _require_model(self, purpose: str) -> UserModel:
        """The model, or an error which says that this `purpose` needs it."""
        if self._data.model is None:
            raise needs_model(purpose)
        return self._data.model

    def _observed(self, chains: Array, requested: bool | None) -> export.Observed | None:
        """The observations with their log-likelihoods, if they are requested, or by default if they are few enough."""
        draws = chains.reshape(-1, len(self.names))
        if requested:
            self._require_model("log_likelihood=True")
            if not isinstance(self.model, HasObservations):
                raise TypeError(
                    f"log_likelihood=True is for a GLM, and a {type(self.model).__name__} has no rows. Leave it out."
                )
            return self.model.observations(draws)
        if requested is None and self._data.model is not None and isinstance(self.model, HasObservations):
            count = self.model.observation_count()
            if count is not None and len(draws) * count <= MAX_DEFAULT_LOG_LIKELIHOODS:
                return self.model.observations(draws)
        return None

    def _chains(self) -> Array:
        """Draws of shape (chains, draws, dim), the same every time.

        Independent draws come in mirrored pairs or sorted runs, which would mislead ArviZ, so they are shuffled.
        """
        if self.draws:
            return self.draws.values
        points = self._answer.points
        length = min(len(points), MAX_EXPORTED_DRAWS) // EXPORTED_CHAINS
        picks = np.random.default_rng(0).permutation(len(points))[: EXPORTED_CHAINS * length]
        return points[picks].reshape(EXPORTED_CHAINS, length, -1)

    def _exported(self, values: Array, observed: export.Observed | None, flat: bool = True) -> Any:
        """The default suits a subclass whose coordinates are the many coefficients of one curve."""
        statistics = self.draws.statistics if self.draws else {}
        attributes = {"method": self.method, "check": self.check, "diagnostics": self.diagnostics}
        return export.to_arviz(values, self.names, statistics, observed, attributes, flat, axes=self._data.axes)

    def _to_record(self) -> Fields:
        """The top-level fields of a saved file. A subclass adds its own beside `posterior`."""
        fields: Fields = {
            "names": self.names,
            "answer": self._answer.to_record(),
            "laplace": None if self.laplace is None or self._data.mode is not None else self.laplace._to_record(),
            "notes": self._data.notes,
            "remarks": self._data.remarks(),
            "check": self.check,
            "diagnostics": self.diagnostics,
        }
        if self.laplace is not None and self._data.mode is not None:
            fields["free"] = {
                "names": self.laplace.names,
                "laplace": self.laplace._to_record(),
                "mode": self._data.mode,
            }
        if self._data.axes:
            fields["axes"] = export.axes_to_record(self._data.axes)
        return {"posterior": fields}

    @classmethod
    def _from_record(cls, record: Record) -> "Posterior":
        """A plain `Posterior` from the top-level fields of a saved file. A subclass builds on it."""
        fields = record.record("posterior")
        names = fields.texts("names", most=MAX_COORDINATES)
        fields.require(len(names) > 0, "names", "must not be empty")
        laplace = Laplace._from_record(fields.record("laplace"), names) if "laplace" in fields else None
        saved = fields.record("answer")
        if saved.text("form") == scale_mixture.FORM:
            answer: Answer = scale_mixture.ScaleMixture.from_record(saved, len(names))
        else:
            answer = read_answer(saved, names, laplace)
        notes, remarks = fields.texts("notes"), fields.texts("remarks")
        check = fields.text("check")
        diagnostics = fields.text("diagnostics") if "diagnostics" in fields else check  # which held them in older files
        data = PosteriorData(names, answer, check, laplace, notes, remarks, diagnostics=diagnostics)
        if "free" in fields:
            free = fields.record("free")
            data.laplace = Laplace._from_record(free.record("laplace"), free.texts("names", most=MAX_COORDINATES))
            data.mode = free.array("mode", (len(names),))
        if "axes" in fields:
            data.axes = export.axes_from_record(fields, names)
            if isinstance(answer, Sampled):
                answer.draws.axes = data.axes
        return Posterior(data)
