"""Random mixed and additive problems, of every structure and family."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import fastlap as fl
from benchmarks.promise.problems import log_uniform
from benchmarks.promise.regressions import RESPONSES

# Each structure's terms, and the range of the number of levels of g.
STRUCTURES = {
    "one factor": ("(1 | g)", (8, 80)),
    "few groups": ("(1 | g)", (3, 6)),
    "small groups": ("(1 | g)", (60, 200)),
    "slopes": ("(1 + x | g)", (8, 40)),
    "two slopes": ("(1 + x + z | g)", (12, 30)),
    "uncorrelated": ("(x || g)", (8, 40)),
    "nested": ("(1 | outer/g)", (20, 60)),
    "crossed": ("(1 | g) + (1 | h)", (10, 50)),
    "crossed slopes": ("(x | g) + (z | h)", (12, 30)),
    "smooths": ("s(t) + s(u)", (5, 6)),
    "smooth and groups": ("s(t, period=1) + (1 | g)", (8, 40)),
    "smooth by group": ("s(t, by=arm)", (5, 6)),
}
COMMON_FAMILIES = ["gaussian", "binomial", "poisson"]


class Problem(NamedTuple):
    structure: str
    family: str
    formula: str
    frame: pd.DataFrame
    options: dict

    def model(self):
        return fl.GLM(self.formula, self.frame, family=self.family, **self.options)


def random_problem(rng, structure, family=None):
    """A sixth of the true sds are zero, and a third of the problems have given priors."""
    terms, levels = STRUCTURES[structure]
    family = family or str(rng.choice(COMMON_FAMILIES if rng.random() < 0.45 else list(RESPONSES)))
    count = int(rng.integers(*levels))
    n = int(
        np.clip(count * (log_uniform(rng, 2, 4) if structure == "small groups" else log_uniform(rng, 4, 25)), 60, 600)
    )
    n = int(rng.integers(150, 600)) if "smooth" in structure else n
    g = np.append(np.arange(count), rng.choice(count, n - count, p=rng.dirichlet(np.full(count, 5))))
    frame = pd.DataFrame(
        {"x": rng.normal(0.5, 1, n), "z": rng.normal(size=n), "t": rng.random(n), "u": rng.normal(size=n)}
    )
    frame = frame.assign(g=g, outer=g % (count // 4 + 2), h=rng.integers(rng.integers(5, 20), size=n))
    frame = frame.assign(between=rng.normal(size=count)[g], arm=rng.choice(["a", "b"], n))

    def effects(grouping, largest):
        sd = 0 if rng.random() < 1 / 6 else log_uniform(rng, largest / 6, largest)
        return rng.normal(0, sd, n)[frame[grouping]]

    largest = 3 if family in ("binomial", "gaussian", "ordinal") else 1.2
    eta = 0.4 * frame.x.to_numpy() + 0.3 * frame.between.to_numpy() * ("g" in terms)
    eta += effects("g", largest) * ("g" in terms) + effects("outer", 1) * ("outer" in terms)
    eta += effects("h", 1) * ("h" in terms) + effects("g", 0.7) * frame.x.to_numpy() * ("x" in terms)
    eta += rng.uniform(0, 1.5) * np.sin(2 * np.pi * rng.integers(1, 3) * frame.t.to_numpy()) * ("s(" in terms)
    frame["y"], options = RESPONSES[family](rng, eta), {}
    if family in ("weibull", "lognormal") and rng.random() < 0.6:
        limit = frame.y.quantile(0.7)
        frame["censored"], frame["y"], options["censored"] = frame.y > limit, frame.y.clip(upper=limit), "censored"
    if rng.random() < 1 / 3:
        options["scale_prior"] = fl.priors.Gamma(1, 0.5)
        options |= {} if family == "ordinal" else {"prior": fl.priors.Normal(5)}
    between = " + between" * ("g" in terms and count > 4)
    return Problem(structure, family, f"y ~ x{between} + {terms}", frame, options)
