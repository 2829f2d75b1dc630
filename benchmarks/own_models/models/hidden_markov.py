"""A hidden Markov model of 250 Poisson counts with two states, by the scaled forward algorithm."""

import math

import numpy as np
from scipy import stats

rng = np.random.default_rng(10)
counts, state = np.empty(250, dtype=int), 0
for week in range(250):
    counts[week] = rng.poisson([3.0, 9.0][state])
    if rng.random() > [0.92, 0.85][state]:
        state = 1 - state


def forward(initial, transition, emission):
    alpha, loglik = initial, 0.0
    for t in range(len(emission)):
        alpha = alpha * emission[t]
        total = alpha.sum()
        loglik += math.log(total)
        alpha = (alpha / total) @ transition
    return loglik


def logp(theta, counts):
    low, rise, stay_low, stay_high = theta
    rates = np.array([low, low + rise])
    transition = np.array([[stay_low, 1 - stay_low], [1 - stay_high, stay_high]])
    emission = stats.poisson.pmf(counts[:, None], rates)
    prior = stats.gamma.logpdf(rates, 2, scale=4).sum() + stats.beta.logpdf([stay_low, stay_high], 4, 1).sum()
    return prior + forward(np.array([0.5, 0.5]), transition, emission)


x0 = [2, 4, 0.8, 0.8]
args = (counts,)
bounds = [(0, None), (0, None), (0, 1), (0, 1)]
