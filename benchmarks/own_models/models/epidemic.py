"""An SIR epidemic, solved by `odeint`, with Poisson counts of the infected on 20 days."""

import numpy as np
from scipy import stats
from scipy.integrate import odeint

POPULATION = 1000


def sir(state, t, beta, gamma):
    S, I, _R = state  # noqa: E741
    infections = beta * S * I / POPULATION
    return [-infections, infections - gamma * I, gamma * I]


def infected(days, beta, gamma, seeds):
    return odeint(sir, [POPULATION - seeds, seeds, 0], days, args=(beta, gamma))[1:, 1]


days = np.arange(21.0)
cases = np.random.default_rng(12).poisson(infected(days, 1.0, 0.3, 3))


def logp(theta, days, cases):
    beta, gamma, seeds = theta
    prior = stats.lognorm.logpdf(beta, 0.7) + stats.lognorm.logpdf(gamma, 0.7, scale=0.3)
    prior += stats.lognorm.logpdf(seeds, 1, scale=2)
    return prior + stats.poisson.logpmf(cases, infected(days, beta, gamma, seeds)).sum()


x0 = [0.8, 0.4, 2]
args = (days, cases)
bounds = [(0, None), (0, None), (0, POPULATION)]
