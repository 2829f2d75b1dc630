"""What `accuracy` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from fastlap.engine.results.table import Summarised, Summary

RELIABLE_K = 0.7  # the usual limit on the Pareto shape of importance weights, past which no practical run is enough
RELIABLE_ESS = 100  # with fewer effective draws the standard error is itself unsure
RELIABLE_SHARE = 0.2  # of the draws, which is asked instead of a run too short to have that many
PRINTS_AS_ONE = 0.9995  # to three digits


class PaperBound(NamedTuple):
    """Spokoiny's bounds, and the certified constants behind them.

    Attributes
    ----------
    tv : float or None
        The bound over all sets, or None if his conditions fail.
    symmetric : float or None
        The bound over sets that are symmetric about the mode.
    theorem : str or None
        "3.3" or "3.4", whichever gave `tv`.
    x : float
        The best tail exponent. The ball on which the constants hold leaves out a probability of at most exp(-x).
    omega, tau3, tau4 : float
        Bounds on the remainders of the log posterior's Taylor expansion in that ball.
    dimension : float
        The effective dimension in the norm used.
    prior_share : float
        The share of the prior's precision that this norm counts with the likelihood's.
    """

    tv: float | None
    symmetric: float | None
    theorem: str | None
    x: float
    omega: float
    tau3: float
    tau4: float
    dimension: float
    prior_share: float


@dataclass(frozen=True, repr=False)
class Accuracy(Summarised):
    """The total variation distance of a Laplace approximation from the posterior, as `fl.accuracy` finds it.

    A bound is None where its conditions are not met, and the printout says why. A bound of 1 is true and says nothing.

    Attributes
    ----------
    tv : float
        An estimate of the distance, by importance sampling.
    tv_error : float
        Its standard error.
    pareto_k : float
        The shape of the importance weights' tail.
    ess : float
        How many independent draws they are worth.
    draws : int
        How many draws there were.
    log_evidence : float or None
        The log marginal likelihood from the same draws, or None under an improper prior.
    bound : float or None
        It is above the distance with 99% confidence.
    certified_bound : float or None
        It is above the distance, with no randomness.
    paper : PaperBound or None
        Spokoiny's bounds over all sets (`tv`) and over `symmetric` ones, with his `omega`, `tau3` and `tau4`.

    Examples
    --------
    >>> model = fl.GLM([[1]], [100], family="poisson", prior=fl.priors.Flat())
    >>> found = fl.accuracy(fl.laplace(model), rng=0)
    >>> round(found.tv, 2), found.reliable
    (0.01, True)
    """

    tv: float
    tv_error: float
    pareto_k: float
    ess: float
    draws: int
    log_evidence: float | None
    bound: float | None = None
    certified_bound: float | None = None
    paper: PaperBound | None = None

    @property
    def paper_bound(self) -> float | None:
        """Spokoiny's bound on the distance.

        Returns
        -------
        float or None
            The better of his Theorems 3.3 and 3.4, or None if the conditions of both fail.
        """
        return None if self.paper is None else self.paper.tv

    @property
    def reliable(self) -> bool:
        """Whether the weights are even enough for `tv` and its error to mean what they say.

        Returns
        -------
        bool
            True if `pareto_k` is at most 0.7, and `ess` is at least 100 or a fifth of the draws. If it is False, `tv`
            is probably too low.
        """
        return self.pareto_k <= RELIABLE_K and self.ess >= min(RELIABLE_ESS, RELIABLE_SHARE * self.draws)

    def summary(self) -> Summary:
        """Tabulate the estimate and each bound that applies.

        Returns
        -------
        Summary
            The table that `print` shows, with notes on what each row means.
        """
        distances = {
            "estimate": self.tv,
            "bound": self.bound,
            "certified_bound": self.certified_bound,
            "paper_bound": self.paper_bound,
        }
        shown = {name: value for name, value in distances.items() if value is not None}
        notes = self._about_estimate() + self._about_bounds(max(shown.values()))
        title = "Total variation distance between the Laplace approximation and the posterior"
        return Summary.of(list(shown), {"distance": (shown.values(), ".3g")}, notes, title)

    def _about_estimate(self) -> list[str]:
        notes = [
            f"The estimate is +- {self.tv_error:.2g}, from {self.ess:.0f} effective draws of {self.draws} "
            f"with Pareto k {self.pareto_k:.2f}."
        ]
        if not self.reliable:
            notes.append("The weights are too uneven to trust this estimate, and the distance is probably larger.")
        return notes

    def _about_bounds(self, largest: float) -> list[str]:
        if self.bound is None:
            return [
                "No bound applies: they need a Gaussian prior, the data in this process, and a likelihood whose higher "
                "derivatives are known. help(fl.accuracy) lists those."
            ]
        confidence = "bound holds with 99% confidence."
        if largest >= PRINTS_AS_ONE:
            confidence += " A bound of 1 is vacuous."
        return [confidence, f"paper_bound is {self._about_paper()}."]

    def _about_paper(self) -> str:
        paper = self.paper
        if paper is None:
            return "None: the derivatives overflow"
        if paper.tv is None or paper.symmetric is None:
            return (
                f"None: Spokoiny's conditions fail at every x. They need omega <= 1/3 and omega p <= 2/3, and omega is "
                f"only certified to be below {paper.omega:.3g}, with p = {paper.dimension:.3g}"
            )
        return f"by Theorem {paper.theorem} at x = {paper.x:.3g}, and {paper.symmetric:.3g} on symmetric sets"
