"""What `accuracy` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from fastlap.engine.results.table import Summarised, Summary

RELIABLE_K, RELIABLE_ESS = 0.7, 100


class PaperBound(NamedTuple):
    """Spokoiny's bounds over all sets (`tv`) and over those symmetric about the mode, or None if his conditions fail.

    The rest are the certified constants at the best `x`, with this share of the prior counted in the norm.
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
    """The total variation distance of a Laplace approximation from the posterior.

    `tv` is an estimate with standard error `tv_error`, from `draws` importance draws whose weights have this `ess` and
    `pareto_k`. They give `log_evidence` too. `bound` holds with 99% confidence, `certified_bound` uses no randomness,
    and `paper_bound` is Spokoiny's, with its details in `paper`. A bound is None where its conditions are not met.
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
        """Spokoiny's bound over all sets, or None."""
        return self.paper and self.paper.tv

    @property
    def reliable(self) -> bool:
        """Whether the weights are even enough for `tv` and its error to mean what they say."""
        return self.pareto_k <= RELIABLE_K and self.ess >= min(RELIABLE_ESS, self.draws / 5)

    def summary(self) -> Summary:
        """The estimate and each bound that applies, with what they mean."""
        rows = {"estimate": self.tv, "bound": self.bound, "certified_bound": self.certified_bound}
        shown = {name: value for name, value in (rows | {"paper_bound": self.paper_bound}).items() if value is not None}
        notes = [
            f"The estimate is +- {self.tv_error:.2g}, from {self.ess:.0f} effective draws of {self.draws} "
            f"with Pareto k {self.pareto_k:.2f}."
        ]
        if not self.reliable:
            notes.append("The weights are too uneven to trust this estimate, and the distance is probably larger.")
        if self.bound is None or self.certified_bound is None:
            notes.append(
                "No bound applies: they need a Gaussian prior, and a logistic, Poisson or log-density likelihood "
                "(the last of data that are not rounded), with the data in this process."
            )
        else:
            vacuous = " A bound of 1 is vacuous." * (max(shown.values()) >= 0.9995)
            notes += [f"bound holds with 99% confidence.{vacuous}", f"paper_bound is {self._about_paper()}."]
        title = "Total variation distance between the Laplace approximation and the posterior"
        return Summary.of(list(shown), {"distance": (shown.values(), ".3g")}, notes, title)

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
