"""Pass rates of 700 pupils in 60 schools, with a non-centred effect for each school: 64 parameters."""

import numpy as np
from scipy import stats

rng = np.random.default_rng(13)
school = rng.integers(0, 60, 700)
X = rng.normal(size=(700, 2))
log_odds = 0.4 + X @ [0.8, -0.4] + rng.normal(0, 0.9, 60)[school]
pupils = {"school": school, "X": X, "passed": (rng.logistic(size=700) < log_odds).astype(int)}


def unpack(theta):
    return {"mu": theta[0], "beta": theta[1:3], "tau": theta[3], "z": theta[4:]}


def logp(theta, data):
    p = unpack(theta)
    intercepts = p["mu"] + p["tau"] * p["z"]
    eta = intercepts[data["school"]] + data["X"] @ p["beta"]
    lp = np.sum(data["passed"] * eta - np.logaddexp(0, eta))
    lp += stats.norm.logpdf(p["z"]).sum()
    lp += stats.norm.logpdf(p["mu"], 0, 2.5) + stats.norm.logpdf(p["beta"], 0, 2.5).sum()
    lp += stats.halfnorm.logpdf(p["tau"], scale=1)
    return lp


x0 = np.r_[0, 0, 0, 1, np.zeros(60)]
args = (pupils,)
bounds = [None] * 3 + [(0, None)] + [None] * 60
