"""Overdispersed counts of claims, with an exposure and an effect for each of 12 regions, from a data frame."""

import numpy as np
import pandas as pd
from scipy import stats

rng = np.random.default_rng(4)
claims = pd.DataFrame(
    {
        "age": rng.normal(size=600),
        "urban": rng.binomial(1, 0.4, 600),
        "region": rng.integers(0, 12, 600),
        "exposure": rng.uniform(0.5, 3, 600),
    }
)
rate = np.exp(rng.normal(0.8, 0.4, 12)[claims["region"]] - 0.3 * claims["age"] + 0.5 * claims["urban"])
claims["count"] = rng.negative_binomial(3, 3 / (3 + rate * claims["exposure"]))


def logp(theta, df):
    region, b_age, b_urban, phi = theta[:12], theta[12], theta[13], theta[14]
    mu = df["exposure"] * np.exp(region[df["region"].values] + b_age * df["age"] + b_urban * df["urban"])
    loglik = stats.nbinom.logpmf(df["count"], phi, phi / (phi + mu)).sum()
    return loglik + stats.norm(0, 2).logpdf(theta[:14]).sum() + stats.expon(scale=5).logpdf(phi)


x0 = np.r_[np.zeros(14), 1.0]
args = (claims,)
bounds = [None] * 14 + [(0, None)]
