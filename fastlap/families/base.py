"""What a regression may ask of its family, and how a family is found by its name."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._core.rows.cumulants import CumulantFunction
from fastlap._util import checks
from fastlap._util.record import Fields, Record
from fastlap._util.repeats import repeated, weighted_sum
from fastlap._util.types import Array, Indices
from fastlap.families.parameter import Parameter
from fastlap.priors.base import Hyper
from fastlap.priors.parameters import positive

BY_NAME: dict[str, type["Family"]] = {}  # the package's own families, each of which enters itself as it is defined
IN_THE_DRAWS = "in the draws"  # what a saved family has in place of a parameter that is not known
# The class attributes that a subclass must state again if it replaces the compiled likelihood.
LIKELIHOOD_CLAIMS = {
    "log_concave",
    "jointly_log_concave",
    "canonical_link",
    "cumulant_function",
    "least_squares",
    "links",
    "takes_censoring",
}


class _ResponseColumns(NamedTuple):
    y: Array
    trials: Array
    weights: Array
    offset: Array
    censored: Array  # 0 where y is exact, 1 where the truth is above it, and -1 where the truth is below


class Response(_ResponseColumns):
    """All the data of a regression but its predictors, with an entry for each row. By default none is censored."""

    __slots__ = ()

    def __new__(cls, y: Array, trials: Array, weights: Array, offset: Array, censored: Array | None = None) -> Self:
        return super().__new__(cls, y, trials, weights, offset, repeated(0, len(y)) if censored is None else censored)

    def at(self, rows: slice | Indices) -> "Response":
        """The response of these rows."""
        return Response(*(values[rows] for values in self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A default column repeats one number in no memory. NumPy would pickle every entry of it."""
        columns = [values.item(0) if values.strides == (0,) and len(values) else values for values in self]
        return _unpickled_response, (len(self.y), *columns)


def _unpickled_response(n: int, *columns: Array | float) -> Response:
    return Response(*(values if isinstance(values, np.ndarray) else repeated(values, n) for values in columns))


class NullFit(NamedTuple):
    """A rough fit of the model without predictors. It scales the default priors, and starts the search for the mode."""

    level: float  # the linear predictor, less the offset
    unit: float  # the natural unit of the linear predictor, such as sd(y), or 1 on the logit scale
    dispersion: float = 1.0  # where to start an inferred dispersion
    dispersion_mean: float = 1.0  # the mean of an inferred dispersion's exponential prior
    others: tuple[float, ...] = ()  # where to start each of the family's `other_parameters`, on the unconstrained scale


class Walls(NamedTuple):
    """The range of eta outside which a likelihood is zero. One end may be infinite."""

    low: float
    high: float

    def __str__(self) -> str:
        if math.isinf(self.high):
            return f"above {self.low:g}"
        return f"below {self.high:g}" if math.isinf(self.low) else f"between {self.low:g} and {self.high:g}"


class GammaMixing(NamedTuple):
    """A family as a mixture over one latent Gamma(a, rate a) variable for each observation.

    The shape a is `shape_per_dispersion` times the dispersion. `draw_logs(eta, response, shapes, rng)` draws the logs
    of the latent variables given the data, whose weights are whole numbers. eta has shape (draws, rows), `shapes` has
    an a for each draw, and the result has shape (draws, observations).
    """

    shape_per_dispersion: float
    draw_logs: Callable[[Array, Response, Array, np.random.Generator], Array]


class Family(ABC):
    """The distribution of a response y, given its linear predictor eta.

    A family may have a dispersion, which is one positive parameter. That is a known number, or a `Hyper`, or else it is
    inferred along with the coefficients. To write a family, see "A family" in docs/architecture.md.

    Attributes
    ----------
    name : str or None
        What `family="..."` and a saved file call it.
    dispersion_name : str or None
        What the dispersion is called, or None if there is none.
    dispersion : float or None
        The dispersion, if it is known.
    hyper : Hyper or None
        The dispersion, if it is a `Hyper`.
    link : str or None
        The name of the function of E[y] that eta is, or for a family of times that of its scale.
    links : tuple of str
        The links that it can have, if there is a choice.
    takes_censoring : bool
        Whether a regression with it may be given `censored`.
    takes_trials : bool
        Whether y counts successes out of `trials`.
    nonnegative : bool
        Whether y cannot be below zero.
    log_concave : bool
        Whether the log-likelihood is concave in eta, for any data and dispersion.
    """

    name: ClassVar[str | None] = None
    dispersion_name: ClassVar[str | None] = None
    dispersion: float | None = None
    hyper: Hyper | None = None
    link: str | None = None
    links: ClassVar[tuple[str, ...]] = ()
    takes_censoring: ClassVar[bool] = False
    is_censored = False  # whether its `columns` and its compiled half allow for censored rows
    placeholder: ClassVar[float] = 0.0  # a y that passes `check`, for rows that are not used
    _drawn_values: list[Any] | None = None

    # What is known of the family. The defaults claim nothing, which is safe but slow. Those that are no ClassVar may
    # change with the link or with censoring, in `_restate_claims`.
    takes_trials: ClassVar[bool] = False
    nonnegative: ClassVar[bool] = False
    # y is a whole number, so that P(Y < y) is `cdf` at y - 1.
    discrete: ClassVar[bool] = False
    # The log-likelihood is concave in eta, so a fit need not search for other modes.
    log_concave: bool = False
    # It is concave in eta and the family's unknown parameters together.
    jointly_log_concave: ClassVar[bool] = False
    # y enters the log-likelihood only through y * eta, and terms that are free of eta.
    canonical_link: bool = False
    # The b of a log-likelihood y * eta - b(eta), if it is one whose higher derivatives are compiled.
    cumulant_function: type[CumulantFunction] | None = None
    # The log-likelihood is -(y - eta)^2 / (2 dispersion^2) - log(dispersion), so sums of squares are sufficient.
    # Its `columns` are then the weight and that y, which may be a function of the response, such as its log.
    least_squares: bool = False
    # y is a category, so predictors can separate the outcomes, and the likelihood then rises for ever along a ray.
    separable: bool = False
    # A zero's likelihood levels off as eta grows, so a fit to few other counts can give some zeros any mean at all.
    has_extra_zeros: ClassVar[bool] = False
    # y is an ordered category, and cuts take the intercept's place, as ordinal.py explains.
    has_cuts: ClassVar[bool] = False
    # `mean` reads the `other_values`.
    mean_depends_on_others: ClassVar[bool] = False
    # The `columns` of rows with the same eta add up, and a row costs so much that it pays to look for such repeats.
    merges_repeats: ClassVar[bool] = False
    # The dispersion has no default prior, so it must be a number or a Hyper.
    requires_dispersion: ClassVar[bool] = False
    # The same probabilities need coefficients of another size when the dispersion changes.
    dispersion_sets_scale: ClassVar[bool] = False
    # The likelihood tends to a constant as the dispersion grows.
    dispersion_levels_off: ClassVar[bool] = False
    # The dispersion grows without limit as the predictors explain more, so only a fit can scale its prior.
    dispersion_is_precision: ClassVar[bool] = False
    # The dispersion is not orthogonal to the coefficients: their estimates are correlated, however many the rows.
    dispersion_moves_coefficients: bool = False
    # E[y] at a given eta changes with the dispersion, so `mean` and `normal_mean` need that to be known.
    mean_depends_on_dispersion: ClassVar[bool] = False
    # How many of the first `columns` add up to a row's number of observations.
    counting_columns: ClassVar[int] = 1
    # The rough time of one row's log-likelihood. It only guides the choice among methods.
    nanoseconds_per_row: float = 2.0

    def __init_subclass__(cls) -> None:
        # A class from elsewhere gets no name, since a file that is saved with it could not be loaded without it.
        if cls.__module__.startswith(f"{__package__}.") and cls.name and cls.name not in BY_NAME:
            BY_NAME[cls.name] = cls
        # What a parent claims of its likelihood would give wrong answers for a subclass that has another one.
        if "compile" in vars(cls):
            for claim in LIKELIHOOD_CLAIMS.difference(vars(cls)):
                setattr(cls, claim, getattr(Family, claim))

    # Its parameters. The compiled half takes them all on the unconstrained scale: the others, and then the dispersion.

    @property
    def other_parameters(self) -> list[Parameter]:
        """Its parameters but for the dispersion, such as an ordinal family's cuts. By default there are none."""
        return []

    @property
    def parameters(self) -> list[Parameter]:
        """All its parameters. Those that are not known follow the coefficients in this order."""
        dispersion = [Parameter(self.dispersion_name, self.dispersion, low=0)] if self.dispersion_name else []
        return self.other_parameters + dispersion

    @property
    def known_parameters(self) -> Array:
        """Its parameters on the unconstrained scale, with NaN for each that is inferred or is a Hyper."""
        return np.array([math.nan if one.value is None else one.unconstrain(one.value) for one in self.parameters])

    def parameters_in(self, draws: Array, coefficients: int) -> Array:
        """Read its parameters from draws of a posterior, for the compiled half.

        Parameters
        ----------
        draws : ndarray of shape (draws, dim)
            On the user's scale.
        coefficients : int
            How many coordinates come before the family's.

        Returns
        -------
        ndarray of shape (draws, parameters)
            On the unconstrained scale, with the known ones filled in.
        """
        columns = iter(draws.T[coefficients:])
        result = np.empty((len(draws), len(self.parameters)))
        for j, one in enumerate(self.parameters):
            result[:, j] = one.unconstrain(next(columns) if one.value is None else one.value)
        return result

    def parameters_at(self, points: Array, coefficients: int) -> Array:
        """Read its parameters from points of a target in which none of them is a Hyper.

        Parameters
        ----------
        points : ndarray of shape (..., dim)
            On the internal scale.
        coefficients : int
            How many coordinates come before the family's.

        Returns
        -------
        ndarray of shape (..., parameters)
            On the unconstrained scale, with the known ones filled in.
        """
        known = self.known_parameters
        unknown = np.flatnonzero(np.isnan(known))
        result = np.tile(known, (*points.shape[:-1], 1))
        result[..., unknown] = points[..., coefficients : coefficients + len(unknown)]
        return result

    def at_draws(self, draws: Array, coefficients: int) -> Self:
        """Give the same family with these draws as its `other_values`, for predictions.

        Parameters
        ----------
        draws : ndarray of shape (draws, dim)
            On the user's scale.
        coefficients : int
            How many coordinates come before the family's.

        Returns
        -------
        Family
            Its `mean` and `simulate` take arrays whose last axis runs over the draws.
        """
        family, columns = copy.copy(self), iter(draws.T[coefficients:])
        family._drawn_values = [next(columns) if value is None else value for _, value, *_ in self.other_parameters]
        return family

    @property
    def other_values(self) -> list[Any]:
        """Each of the `other_parameters` on the user's scale: a known number, or after `at_draws` its draws."""
        return [one.value for one in self.other_parameters] if self._drawn_values is None else self._drawn_values

    def for_response(self, response: Response, labels: Mapping[float, Any] | None = None) -> Self:
        """Learn what the data decide of the family, such as its categories. By default that is nothing.

        Parameters
        ----------
        response : Response
            The rows, or what `summarise` made of them.
        labels : dict, optional
            The category that each y stands for, if y was not given as numbers.

        Returns
        -------
        Family
            The one that a model of these data has.
        """
        return self

    def with_estimates(self, others: Array) -> Self:
        """Scale the priors on its other parameters by a first fit. Only a family that `has_cuts` is asked to.

        Parameters
        ----------
        others : ndarray
            Their estimates, on the unconstrained scale.

        Returns
        -------
        Family
            The same, with those priors.
        """
        return self

    def notes(self) -> list[str]:
        """Describe the priors on its other parameters, for a printout.

        Returns
        -------
        list of str
            A line for each that is inferred.
        """
        return [one.prior.note for one in self.other_parameters if one.value is None]

    @property
    def heaviest_tail(self) -> float | None:
        """The least df, if y is eta plus the dispersion times a t. The fit then looks for modes with other outliers."""
        return None

    # The dispersion.

    @property
    def infers_dispersion(self) -> bool:
        """Whether it has a dispersion that is neither a number nor a Hyper."""
        return self.dispersion_name is not None and self.dispersion is None and self.hyper is None

    def with_dispersion(self, dispersion: float | Hyper | None) -> Self:
        """The same family with this dispersion. None leaves it to be inferred."""
        family = copy.copy(self)
        family._set_dispersion(dispersion)
        return family

    def dispersions_in(self, draws: Array, coefficients: int) -> Array:
        """The dispersion of each draw, or 1 if there is none. The draws start with so many `coefficients`."""
        if self.dispersion_name and self.dispersion is None:
            return draws[:, coefficients + sum(one.value is None for one in self.other_parameters)]
        return np.full(len(draws), self.dispersion or 1.0)

    def _set_dispersion(self, dispersion: float | Hyper | None) -> None:
        checked = None if dispersion is None else positive(str(self.dispersion_name), dispersion)
        self.hyper = checked if isinstance(checked, Hyper) else None
        self.dispersion = None if isinstance(checked, Hyper) else checked

    # The link, and censoring.

    def with_link(self, link: str) -> Self:
        """The same family with this link, which must be one of its `links`."""
        family = copy.copy(self)
        family._set_link(link)
        return family

    def with_censoring(self, censored: bool) -> Self:
        """The same family for data that have censored rows, or for data that have none."""
        if censored == self.is_censored:
            return self
        if not self.takes_censoring:
            able = ", ".join(repr(name) for name, kind in sorted(BY_NAME.items()) if kind.takes_censoring)
            raise ValueError(f"censored is not available for {self}. The families that take it are {able}.")
        family = copy.copy(self)
        family.is_censored = censored
        family._restate_claims()
        return family

    @property
    def walls(self) -> Walls | None:
        """The range of eta, if the likelihood is zero outside one."""
        return None

    def without_walls(self, barrier: float, null_fit: NullFit) -> Self:
        """A stand-in that is finite at any eta. Each observation pushes it off any `walls` with this weight."""
        return self

    def _set_link(self, link: str) -> None:
        if not isinstance(link, str) or link not in (self.link, *self.links):
            offered = self.links or ([self.link] if self.link else [])
            remedy = f"Its links are {', '.join(map(repr, offered))}." if offered else "Leave link out."
            raise ValueError(f"The {self.name or type(self).__name__} family cannot have link={link!r}. {remedy}")
        if link != self.link:
            self.link = link
            self._restate_claims()

    def _restate_claims(self) -> None:
        """Go back to what the class claims, less what the link or censoring makes untrue."""
        for claim in (*LIKELIHOOD_CLAIMS, "separable", "dispersion_moves_coefficients", "nanoseconds_per_row"):
            vars(self).pop(claim, None)
        if self.is_censored:
            self.least_squares = self.canonical_link = False
            self.dispersion_moves_coefficients = True

    # The likelihood.

    def check(self, y: Array, trials: Array) -> None:  # noqa: B027
        """Refuse responses that cannot occur. The default accepts any.

        Parameters
        ----------
        y, trials : ndarray of shape (rows,)
            The responses, and the number of trials of each.

        Raises
        ------
        ValueError
            If a response is impossible. The message should give its value and a remedy.
        """

    @abstractmethod
    def compile(self, response: Response) -> CompiledFamily:
        """Build the compiled half of the family.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.

        Returns
        -------
        CompiledFamily
            It gives each row's weighted log-likelihood and two derivatives in eta, from the `columns`.
        """

    def compile_information(self, response: Response) -> CompiledFamily:
        """Build a compiled half whose curvature is never positive.

        The default is `compile`. Override it if a row's observed information can be negative.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.

        Returns
        -------
        CompiledFamily
            It has minus a row's information in place of the second derivative.
        """
        return self.compile(response)

    @abstractmethod
    def columns(self, response: Response) -> list[Array]:
        """Lay out the data that the compiled half reads.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.

        Returns
        -------
        list of ndarray of shape (rows,)
            The first `counting_columns` add up to the number of observations in a row. By default that is one column,
            the weight.
        """

    @abstractmethod
    def log_constants(self, response: Response, dispersion: Any) -> Any:
        """Give what the compiled half leaves out of each row's log-likelihood.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.
        dispersion : float, ndarray of shape (draws, 1) or None
            A known value, or one for each draw. It is None where it is a coordinate of the target, or there is none.

        Returns
        -------
        float or ndarray
            The terms before weighting, in a shape that broadcasts to (rows,), or to (draws, rows).
        """

    def single_outcomes(self, response: Response) -> list[tuple[Array, Array]]:
        """Split each row into single observations. By default a row is one.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.

        Returns
        -------
        list of (y, counts)
            Pairs of arrays of shape (rows,): an outcome, and how many of the row's trials had it.
        """
        return [(response.y, np.ones(len(response.y)))]

    def gamma_mixing(self) -> GammaMixing | None:
        """Describe the family as a mixture over latent gamma variables, for Miller's method.

        Returns
        -------
        GammaMixing or None
            None, the default, unless the dispersion sets the shape of such variables.
        """
        return None

    # What the default priors need.

    @abstractmethod
    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        """Fit an intercept alone, roughly, or without one nothing at all.

        Parameters
        ----------
        response : Response
            The rows, or what `summarise` made of them.
        has_intercept : bool
            Whether the model has one.

        Returns
        -------
        NullFit
            The level and the unit of the linear predictor, which scale the default priors and start the search for the
            mode.
        """

    def summarise(self, response: Response) -> Response:
        """Reduce a block of rows to what `null_fit` needs of them.

        The default is one row of weighted means, with the total weight.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.

        Returns
        -------
        Response
            A row or two that give the same `null_fit`, also when they are joined to the summaries of other rows.
        """

        def average(values: Array) -> Array:
            return np.average(values, weights=response.weights, keepdims=True)

        total_weight = np.array([response.weights.sum()])
        return Response(average(response.y), average(response.trials), total_weight, average(response.offset))

    def sample_size(self, response: Response) -> float:
        """Count the observations that the coefficients have to share.

        Parameters
        ----------
        response : Response
            The y, trials, weights and offset of each row.

        Returns
        -------
        float
            By default, the weighted sum of the trials.
        """
        return weighted_sum(response.weights, response.trials)

    def pilot_parameters(self, null_fit: NullFit) -> Array:
        """Choose the parameters at which the coefficients are fitted while their default prior is placed.

        Parameters
        ----------
        null_fit : NullFit
            The fit without predictors.

        Returns
        -------
        ndarray of shape (parameters,)
            On the unconstrained scale. By default a family with other parameters has its null fit's. Any other
            dispersion is 1, unless it is known and sets the scale of the coefficients.
        """
        if null_fit.others:
            dispersion = [math.log(self.dispersion or null_fit.dispersion)] if self.dispersion_name else []
            return np.array([*null_fit.others, *dispersion])
        return self.known_parameters if self.dispersion_sets_scale else np.zeros(len(self.parameters))

    # Predictions.

    @property
    def mean_is_eta(self) -> bool:
        """Whether E[y] is the linear predictor itself."""
        return self.link == "identity" and self.walls is None

    @property
    def has_known_mean(self) -> bool:
        """Whether E[y] follows from eta alone, since any parameter that it depends on is known."""
        if self.has_cuts or (self.mean_depends_on_others and None in self.other_values):
            return False
        return not (self.mean_depends_on_dispersion and self.dispersion is None)

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """Evaluate the inverse link, which must only rise with eta, or only fall.

        Parameters
        ----------
        eta : ndarray
            Linear predictors, with any offset.

        Returns
        -------
        ndarray
            E[y] for one trial, in the same shape.
        """

    def mean_by_draw(self, eta: Array, dispersions: Array) -> Array:
        """Evaluate the inverse link where each draw has its own dispersion.

        The default is `mean`. Override it if the link depends on the dispersion.

        Parameters
        ----------
        eta : ndarray of shape (rows, draws)
            Linear predictors, with any offset.
        dispersions : ndarray of shape (draws,)
            That of each draw.

        Returns
        -------
        ndarray of shape (rows, draws)
            E[y] for one trial.
        """
        return self.mean(eta)

    def average_of_draws(self, means: Array) -> Array:
        """Estimate the posterior mean of E[y] from its draws. The default is their plain mean.

        Parameters
        ----------
        means : ndarray of shape (rows, draws)
            What `mean_by_draw` gave.

        Returns
        -------
        ndarray of shape (rows,)
            The estimate for each row.
        """
        return means.mean(axis=1)

    @abstractmethod
    def normal_mean(self, centres: Array, sds: Array) -> Array:
        """Average `mean` over a normal linear predictor.

        Parameters
        ----------
        centres, sds : ndarray of shape (rows,)
            The mean and the sd of eta in each row.

        Returns
        -------
        ndarray of shape (rows,)
            The expected response for one trial.
        """

    def mean_shifts(self, parameters: Array) -> Array | None:
        """Give what the family's parameters add to eta, where E[y] depends on them only in that way.

        With `shifted_normal_mean` it lets `predict` work from two moments, and not from every draw. It is asked only of
        a family without `has_known_mean`.

        Parameters
        ----------
        parameters : ndarray of shape (draws, parameters)
            The family's own, on the unconstrained scale.

        Returns
        -------
        ndarray of shape (draws, shifts), or None
            None, the default, if E[y] has no such form.
        """
        return None

    def shifted_normal_mean(self, centres: Array, sds: Array) -> Array:
        """Average E[y] where eta plus each of the `mean_shifts` is normal. The default suits exp(eta + shift).

        Parameters
        ----------
        centres, sds : ndarray of shape (shifts, rows)
            The mean and the sd of eta plus each shift.

        Returns
        -------
        ndarray of shape (rows,)
            The expected response, or for a family with cuts each category's probability along a second axis.
        """
        return np.exp(centres[0] + sds[0] ** 2 / 2)

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        """Draw new responses.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of all randomness.
        means : ndarray
            E[y] for one trial.
        trials : ndarray
            The numbers of trials, which broadcast with `means`.
        dispersion : float or ndarray
            It broadcasts with `means` too, and is 1 if the family has none.

        Returns
        -------
        ndarray
            A response for each of the `means`.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot draw a response from its mean. Use simulate_at.")

    def simulate_at(self, rng: np.random.Generator, eta: Array, trials: Array, dispersions: Array) -> Array:
        """Draw new responses at linear predictors. Override this in place of `simulate` if a mean says too little.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of all randomness.
        eta : ndarray of shape (rows, draws)
            Linear predictors, with any offset.
        trials : ndarray of shape (rows, 1)
            The numbers of trials.
        dispersions : ndarray of shape (draws,)
            That of each draw.

        Returns
        -------
        ndarray of shape (rows, draws)
            The responses.
        """
        return self.simulate(rng, self.mean_by_draw(eta, dispersions), trials, dispersions)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        """Evaluate the distribution function of the response, for quantile residuals. Only they need it.

        Parameters
        ----------
        y, eta, trials : ndarray of shape (rows,)
            Responses, linear predictors with any offset, and numbers of trials. A `discrete` y may be one below the
            least that can occur.
        parameters : ndarray of shape (parameters,)
            The family's own, on the unconstrained scale, as the compiled half takes them.
        upper : bool
            Whether to give P(Y > y), which keeps its digits far into the upper tail.

        Returns
        -------
        ndarray of shape (rows,)
            P(Y <= y), or P(Y > y). Censoring plays no part in it.
        """
        raise NotImplementedError(f"Residuals need the distribution function. Give {type(self).__name__} a cdf method.")

    # Saving.

    def to_record(self) -> Fields:
        """Describe the family for a saved file.

        Returns
        -------
        dict
            Its name, and the value of each parameter that is known. The others are in the posterior's draws.

        Raises
        ------
        ValueError
            If the family is not one of `fl.families`.
        """
        if BY_NAME.get(str(self.name)) is not type(self):
            raise ValueError(
                f"The family {type(self).__name__} is not one of fl.families, so a file cannot describe it. "
                "Use pickle to keep this fit."
            )
        parameters = {one.name: IN_THE_DRAWS if one.value is None else one.value for one in self.parameters}
        link = {} if self.link == type(self).link else {"link": self.link}
        return {"name": self.name, "parameters": parameters, **link}

    @classmethod
    def from_parameters(cls, parameters: Record) -> Self:
        """Build the family from the parameters that `to_record` saved.

        Parameters
        ----------
        parameters : Record
            The group `parameters` of the file.

        Returns
        -------
        Family
            A dispersion that is in the draws is left as inferred.
        """
        name = cls.dispersion_name
        if name is None:
            return cls()
        build: Callable[[float], Self] = cls
        if parameters.scalar(name) == IN_THE_DRAWS:
            return build(1.0).with_dispersion(None)  # as the constructor of one that `requires_dispersion` would refuse
        return build(parameters.positive(name))

    def __repr__(self) -> str:
        value = self.dispersion or self.hyper
        given = [f"{self.dispersion_name}={value:g}"] if value else []
        given += [f"{one.name}={one.value:g}" for one in self.other_parameters if one.value is not None]
        if self.link != type(self).link:
            given.append(f"link={self.link!r}")
        return f"{type(self).__name__}({', '.join(given)})"


def known_or_none(parameters: Record, name: str, below: float = math.inf) -> float | None:
    """A positive parameter of a saved family, or None if it is in the draws."""
    if parameters.scalar(name) == IN_THE_DRAWS:
        return None
    value = parameters.positive(name)
    parameters.require(value < below, name, f"must be below {below:g}")
    return value


def as_family(family: Family | str, link: str | None = None) -> Family:
    """The family itself, or the one that has this name, if it is ready to be fitted. It is given any `link`."""
    kind = type(family) if isinstance(family, Family) else BY_NAME[checks.choice("family", family, sorted(BY_NAME))]
    if kind.requires_dispersion and (isinstance(family, str) or family.infers_dispersion):
        raise ValueError(
            f"family={family!r} needs its {kind.dispersion_name}. Pass fl.families.{kind.__name__}"
            f"({kind.dispersion_name}=...) with a number or a Hyper."
        )
    chosen = family if isinstance(family, Family) else kind()
    if link is not None and chosen.link not in (link, kind.link):
        raise ValueError(f"link={link!r} contradicts family={chosen!r}. Give the link in one place.")
    return chosen if link is None else chosen.with_link(link)


def family_from_record(record: Record) -> Family:
    """The family that `to_record` described, which is all that predictions need of it."""
    family = BY_NAME[record.choice("name", sorted(BY_NAME))].from_parameters(record.record("parameters"))
    return family.with_link(record.choice("link", family.links)) if "link" in record else family
