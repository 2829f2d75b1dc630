"""Each posterior as a PyMC model, whose variables are in the order of the NumPy function's vector.

A function here takes the NumPy module, for its data, and is called inside `with pm.Model()`.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

# PyMC's own ODE solver calls SciPy from Python, so the epidemic is stepped by Runge-Kutta, which nutpie can compile.
STEPS_A_DAY = 4


def robust_regression(m):
    alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 5, shape=3)
    sigma, nu = pm.HalfNormal("sigma", 5), pm.Gamma("nu", 2, 0.1)
    pm.StudentT("y", nu=nu, mu=alpha + m.X @ beta, sigma=sigma, observed=m.y)


def line_fit(m):
    slope, intercept = pm.Uniform("slope", -5, 1), pm.Uniform("intercept", 0, 10)
    log_excess = pm.Uniform("log_excess", -10, 1)
    line = slope * m.x + intercept
    pm.Normal("y", line, pt.sqrt(m.yerr**2 + line**2 * pt.exp(2 * log_excess)), observed=m.y)


def logistic(m):
    alpha, beta = pm.Normal("alpha", 0, 2.5), pm.Normal("beta", 0, 2.5, shape=12)
    pm.Bernoulli("y", logit_p=alpha + m.X @ beta, observed=m.y)


def negative_binomial(m):
    effect, beta = pm.Normal("effect", 0, 2, shape=12), pm.Normal("beta", 0, 2, shape=2)
    phi = pm.Exponential("phi", 0.2)
    log_rate = effect[m.claims["region"].to_numpy()] + m.claims[["age", "urban"]].to_numpy() @ beta
    mean = m.claims["exposure"].to_numpy() * pt.exp(log_rate)
    pm.NegativeBinomial("count", mu=mean, alpha=phi, observed=m.claims["count"].to_numpy())


def dose_response(m):
    bottom, top = pm.Normal("bottom", 0, 20), pm.Normal("top", 100, 30)
    ec50, slope = pm.LogNormal("ec50", 0, 2), pm.LogNormal("slope", 0, 0.5)
    sigma = pm.HalfCauchy("sigma", 10)
    pm.Normal("response", m.hill(m.dose, bottom, top, ec50, slope), sigma, observed=m.assay["response"])


def weibull_survival(m):
    beta, shape = pm.Normal("beta", 0, 5, shape=5), pm.Gamma("shape", 2, 1)
    X, time, event = m.study.X, m.study.time, m.study.event
    pm.Weibull("died", shape, pt.exp(X[event] @ beta), observed=time[event])
    pm.Potential("censored", -((time[~event] / pt.exp(X[~event] @ beta)) ** shape))


def ordinal(m):
    beta, first, gaps = pm.Normal("beta", 0, 2.5, shape=4), pm.Flat("first"), pm.HalfFlat("gaps", shape=3)
    cutpoints = pt.cumsum(pt.concatenate([first[None], gaps]))
    pm.Potential("prior", pm.logp(pm.Normal.dist(0, 5), cutpoints))
    pm.OrderedLogistic("rating", eta=m.X @ beta, cutpoints=cutpoints, compute_p=False, observed=m.rating)


def mixture(m):
    mu1, gap = pm.Normal("mu1", 0, 5), pm.HalfFlat("gap")
    sigma, w = pm.LogNormal("sigma", 0, 1, shape=2), pm.Beta("w", 2, 2)
    pm.Potential("prior", pm.logp(pm.Normal.dist(0, 5), mu1 + gap))
    pm.NormalMixture("y", w=pt.stack([w, 1 - w]), mu=pt.stack([mu1, mu1 + gap]), sigma=sigma, observed=m.y)


def garch(m):
    mu, omega = pm.Normal("mu"), pm.HalfNormal("omega")
    alpha, share = pm.Uniform("alpha"), pm.Beta("share", 3, 2)
    first = pt.as_tensor(np.var(m.returns))
    later = pytensor.scan(
        lambda news, variance, persistence: news + persistence * variance,
        sequences=omega + alpha * (m.returns[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=share * (1 - alpha),
        return_updates=False,
    )
    pm.Normal("r", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=m.returns)


def hidden_markov(m):
    def step(emission, predicted, transition):
        joint = predicted * emission
        return joint / joint.sum() @ transition, joint.sum()

    low, rise, stay = pm.Gamma("low", 2, 0.25), pm.HalfFlat("rise"), pm.Beta("stay", 4, 1, shape=2)
    pm.Potential("prior", pm.logp(pm.Gamma.dist(2, 0.25), low + rise))
    _, totals = pytensor.scan(
        step,
        sequences=pt.exp(pm.logp(pm.Poisson.dist(pt.stack([low, low + rise])), m.counts[:, None])),
        outputs_info=[pt.as_tensor([0.5, 0.5], dtype="float64"), None],
        non_sequences=pt.stacklists([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]),
        return_updates=False,
    )
    pm.Potential("counts", pt.log(totals))


def gaussian_process(m):
    amplitude, length = pm.HalfNormal("amplitude", 2), pm.InverseGamma("length", 5, 5)
    noise = pm.HalfNormal("noise")
    process = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.ExpQuad(1, length))
    process.marginal_likelihood("y", m.x[:, None], m.y, sigma=noise, jitter=0)


def epidemic(m):
    def step(susceptible, infected, beta, gamma):
        def slopes(fraction, before):
            s, i = susceptible + fraction * h * before[0], infected + fraction * h * before[1]
            infections = beta * s * i / m.POPULATION
            return -infections, infections - gamma * i

        h = 1 / STEPS_A_DAY
        k1 = slopes(0, (0, 0))
        k2 = slopes(0.5, k1)
        k3 = slopes(0.5, k2)
        k4 = slopes(1, k3)
        return [now + h / 6 * (k1[j] + 2 * k2[j] + 2 * k3[j] + k4[j]) for j, now in enumerate([susceptible, infected])]

    beta, gamma = pm.LogNormal("beta", 0, 0.7), pm.LogNormal("gamma", np.log(0.3), 0.7)
    seeds = pm.LogNormal("seeds", np.log(2), 1)  # The bound at the population is hundreds of sds away.
    _, infected = pytensor.scan(
        step,
        outputs_info=[m.POPULATION - seeds, seeds],
        non_sequences=[beta, gamma],
        n_steps=STEPS_A_DAY * len(m.cases),
        return_updates=False,
    )
    pm.Poisson("cases", infected[STEPS_A_DAY - 1 :: STEPS_A_DAY], observed=m.cases)


def hierarchy(m):
    mu, beta = pm.Normal("mu", 0, 2.5), pm.Normal("beta", 0, 2.5, shape=2)
    tau, z = pm.HalfNormal("tau"), pm.Normal("z", shape=60)
    pm.Bernoulli("passed", logit_p=(mu + tau * z)[m.school] + m.X @ beta, observed=m.pupils["passed"])


def spatial(m):
    intercept, slope, field = pm.Normal("intercept"), pm.Normal("slope"), pm.Flat("field", shape=len(m.cases))
    Q = m.Q.tocoo()
    pm.Potential("prior", -0.5 * Q.data * field[Q.row] * field[Q.col])
    pm.Poisson("cases", m.expected * pt.exp(intercept + slope * m.deprivation + field), observed=m.cases)


def counties(m):
    mu, beta = pm.Normal("mu", 0, 10), pm.Normal("beta", 0, 10)
    tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
    intercepts = pm.Normal("intercepts", mu, tau, shape=80)
    pm.Normal("y", intercepts[m.county] + beta * m.upstairs, sigma, observed=m.y)


def plates(m):
    beta, tau = pm.Normal("beta", 0, 5, shape=3), pm.Exponential("tau", 1)
    pm.Binomial("sprouted", m.sown, logit_p=pm.Normal("log_odds", m.X @ beta, tau, shape=40), observed=m.sprouted)


def growth(m):
    mu, tau = pm.Normal("mu", 0, 5, shape=2), pm.HalfNormal("tau", 2, shape=2)
    rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfNormal("sigma", 2)
    pm.Potential("prior", pt.log1p(-(rho**2)))
    level = pm.Normal("level", mu[0], tau[0], shape=30)
    slope = pm.Normal("slope", mu[1] + rho * tau[1] / tau[0] * (level - mu[0]), tau[1] * pt.sqrt(1 - rho**2), shape=30)
    pm.Normal("y", level[m.child] + slope[m.child] * m.age, sigma, observed=m.y)


def item_response_non_centred(m):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 2, shape=3)
    ability, log_slope = tau[0] * pm.Normal("u", shape=100), tau[1] * pm.Normal("w", shape=20)
    difficulty = mu + tau[2] * pm.Normal("z", shape=20)
    pm.Bernoulli("right", logit_p=pt.exp(log_slope)[:, None] * (ability - difficulty[:, None]), observed=m.right)
