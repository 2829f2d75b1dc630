"""How closely a log-likelihood on one quadrature rule must agree with that on a finer rule.

Errors are in posterior sds for the mode, and in nats for the log-likelihood. Each kind of rule holds its tolerance,
because what a further digit costs depends on the kind.
"""

from abc import ABC, abstractmethod

from fastlap._util.types import Array

# An error of 0.01 nats changes a draw's weight by 1%, and one of 0.01 sd is a tenth of what `fit` promises for a mean.
ACCEPTABLE_ON_LINE = 1e-2
# On a grid every further digit multiplies the cost of each draw, so ten times as much must do.
ACCEPTABLE_ON_GRID = 0.1
# A search that only compares models asks for ACCEPTABLE_ON_LINE. On a grid it gets this, for the same reason.
ROUGH_ON_GRID = 0.5
# Nats per observation. A small sample is cheap to fit, so its grid is held to this where that is the stricter limit.
AIM_PER_OBSERVATION_ON_GRID = 1e-4
# An error this large in the log-partition function is let pass on a grid. It rescales the density by 0.001%, and
# leaves the mode where it is, yet in a large sample it would add up to many nats.
LOG_PARTITION_ERROR_ON_GRID = 1e-5


class Tolerance(ABC):
    """The limits for one kind of rule.

    Attributes
    ----------
    acceptable
        The error that may remain at posterior draws, or at the mode once the rule can grow no more.
    log_partition_error
        The error in the log-partition function that is not counted.
    """

    acceptable: float
    log_partition_error: float

    @abstractmethod
    def aim_at_mode(self, requested: float, observations: float) -> float:
        """The error at the mode at which refinement stops, given the one that a caller would like."""

    @abstractmethod
    def error_at_draws(self, differences: Array, allowances: Array) -> tuple[float, int]:
        """One error for all the draws, and the draw at which to refine.

        `differences` are those between the two rules' log-likelihoods, and `allowances` their parts that do not count.
        """


class LineTolerance(Tolerance):
    """Nodes are cheap in one column, so the rule is made as accurate as is asked, at every draw."""

    acceptable = ACCEPTABLE_ON_LINE
    log_partition_error = 0.0

    def aim_at_mode(self, requested: float, observations: float) -> float:
        return requested

    def error_at_draws(self, differences: Array, allowances: Array) -> tuple[float, int]:
        errors = abs(differences) - allowances
        return float(errors.max()), int(errors.argmax())


class GridTolerance(Tolerance):
    """Nodes are dear in several columns. An error that all the draws share does not distort the posterior."""

    acceptable = ACCEPTABLE_ON_GRID
    log_partition_error = LOG_PARTITION_ERROR_ON_GRID

    def aim_at_mode(self, requested: float, observations: float) -> float:
        least = min(self.acceptable, AIM_PER_OBSERVATION_ON_GRID * observations)
        return max(ROUGH_ON_GRID * requested / ACCEPTABLE_ON_LINE, least)

    def error_at_draws(self, differences: Array, allowances: Array) -> tuple[float, int]:
        return float(differences.std()), int(differences.argmax())
