"""A mixture of two normals that overlap. The second mean is the first plus a positive gap, which fixes the labels."""

import numpy as np
import scipy.stats as st
from scipy.special import logsumexp

rng = np.random.default_rng(8)
y = np.where(rng.random(500) < 0.35, rng.normal(-1.5, 0.8, 500), rng.normal(2.0, 1.2, 500))


def logp(theta):
    mu1, gap, sigma1, sigma2, w = theta
    means = np.array([mu1, mu1 + gap])
    sds = np.array([sigma1, sigma2])
    components = np.log([w, 1 - w]) + st.norm.logpdf(y[:, np.newaxis], means, sds)
    prior = st.norm.logpdf(means, 0, 5).sum() + st.lognorm.logpdf(sds, 1).sum() + st.beta.logpdf(w, 2, 2)
    return logsumexp(components, axis=1).sum() + prior


x0 = [-1, 2, 1, 1, 0.5]
args = ()
bounds = [None, (0, None), (0, None), (0, None), (0, 1)]
