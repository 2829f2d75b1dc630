"""How often the 95% intervals of a default mixed fit hold the values that made the data.

Arguments: the number of data sets for each family and case, and a seed. The exit status is 1 if any covers too seldom.
"""

import itertools
import sys

import numpy as np
import pandas as pd

import fastlap as fl
from benchmarks.calibration.regressions import LOW
from benchmarks.mixed.data import respond

FAMILIES = ["gaussian", "binomial", "poisson"]
GROUPS, SDS = [5, 15, 60], {"zero": 0, "small": 0.3, "large": 1.5}
ROWS_EACH = 8, 60
COLUMNS = ["within groups", "between groups", "sd", "effects", "smooth"]


def outcome(family, groups, sd, rng):
    """The share of each column's intervals that hold the truth. Units vary, and half the fits have a smooth."""
    n = groups * int(np.exp(rng.uniform(*np.log(ROWS_EACH))))
    g, x, t = np.arange(n) % groups, rng.normal(size=n), rng.random(n)
    between, effects, has_smooth = rng.normal(size=groups)[g], rng.normal(0, sd, groups), rng.random() < 0.5
    slopes, x_unit = rng.normal(0, 0.4, 2), 10 ** rng.uniform(-4, 4)
    eta = 0.3 + slopes[0] * x + slopes[1] * between + effects[g] + has_smooth * rng.random() * np.sin(2 * np.pi * t)
    unit = 10 ** rng.uniform(-4, 4) if family == "gaussian" else 1
    frame = pd.DataFrame({"y": unit * respond(rng, eta, family), "x": x / x_unit, "between": between, "g": g, "t": t})
    formula = "y ~ x + between + (1 | g)" + " + s(t)" * has_smooth
    fit = fl.glm(formula, frame, family=family, rng=rng, threads=1, progress=False)

    def holds(table, truth):
        return np.mean((table.low < unit * truth) & (unit * truth < table.high))

    table, curve = fit.to_frame(), np.nan
    if has_smooth:
        low, high = np.quantile(fit.predict_draws(frame[:50], scale="linear", rng=rng), [0.025, 0.975], axis=0)
        curve = holds(pd.DataFrame({"low": low, "high": high}), eta[:50])
    of_sd = holds(table.loc["sd(1|g)"], sd) if sd else np.nan  # no interval of positive numbers holds zero
    of_slopes = holds(table.loc["x"], slopes[0] * x_unit), holds(table.loc["between"], slopes[1])
    return *of_slopes, of_sd, holds(fit.random_effects(), effects), curve


def main(count="60", seed="0"):
    rows = [
        (family, groups, label, *outcome(family, groups, SDS[label], np.random.default_rng([int(seed), case, index])))
        for case, (family, groups, label) in enumerate(itertools.product(FAMILIES, GROUPS, SDS))
        for index in range(int(count))
    ]
    found, missed = pd.DataFrame(rows, columns=["family", "groups", "true sd", *COLUMNS]), False
    print(f"| case | {' | '.join(COLUMNS)} |")
    for keys in ["groups", "true sd"], ["family"]:
        for case, part in found.groupby(keys, sort=False)[COLUMNS]:
            means, errors = part.mean(), part.sem()
            cells = [f"{100 * m:.0f} ± {100 * e:.0f}" if m == m else "" for m, e in zip(means, errors, strict=True)]
            print(f"| {', '.join(map(str, case))} | {' | '.join(cells)} |")
            missed |= bool(np.any(means + 2 * errors < LOW))
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
