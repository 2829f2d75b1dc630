"""Fits of the quakes data under each link and with censoring, against other programs.

The references are R's `glm`, `MASS::gamma.shape`, `MASS::glm.nb` and `survival::survreg`, and statsmodels' `BetaModel`.
R's `glm` reports standard errors from the expected information, so those here are from `optimHess` at its estimates.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from support.data import DATA

# The coefficients of `mag + lat`, their standard errors, the dispersion and the log-likelihood.
REFERENCES = {
    "gamma log": ([-2.1216112, 1.2031927, 0.0027730336], [0.119, 0.02455, 0.001961], 10.350669, -3597.799246),
    "gamma identity": ([-121.50924, 33.74094, 0.09523407], [3.424, 0.7682, 0.05753], 8.6833841, -3688.703975),
    "gamma inverse": (
        [0.13006718, -0.019665644, 0.00023564536],
        [0.002755, 0.0003332, 6.029e-05],
        6.6033929,
        -3831.642301,
    ),
    "poisson identity": ([-143.64236, 38.934077, 0.13712561], [1.924, 0.4172, 0.03379], None, -4387.444127),
    "negative_binomial identity": (
        [-127.43412, 35.13594, 0.10904055],
        [3.534, 0.7858, 0.05998],
        12.509576,
        -3695.739119,
    ),
    "poisson sqrt": ([-10.94662, 3.6297512, 0.011176885], [0.1869, 0.03849, 0.003155], None, -4108.659498),
    "negative_binomial sqrt": (
        [-10.069867, 3.4324417, 0.0099740527],
        [0.3317, 0.07077, 0.005496],
        15.525318,
        -3627.025727,
    ),
    "gaussian log": ([-1.4273204, 1.0557944, 0.0013477385], [0.09287, 0.0163, 0.001666], 11.111425, -3826.912364),
    "binomial probit": ([2.8884738, -0.68537949, -0.0073554834], [0.4999, 0.1039, 0.008125], None, -665.793166),
    "binomial cloglog": ([3.4020869, -0.88867981, -0.0082589753], [0.63, 0.1355, 0.00885], None, -664.775432),
    "binomial log": ([2.1730569, -0.67187939, -0.0050819021], [0.4505, 0.09872, 0.005633], None, -663.893817),
    "beta logit": ([-9.2831628, 1.7623379, 0.0057326444], [0.1698, 0.0342, 0.0026], 31.137229, 1259.717003),
    "beta probit": ([-5.4376782, 1.0293882, 0.0034671997], [0.09881, 0.02007, 0.001545], 30.11471, 1243.108502),
    "beta cloglog": ([-8.0580083, 1.4611039, 0.0047914627], [0.1323, 0.02611, 0.002119], 32.065828, 1276.432825),
    "weibull": ([-1.848362, 1.172552, 0.0040628705], [0.115, 0.02366, 0.001826], 0.29177441, -3627.784395),
    "weibull left": ([-1.8806085, 1.1781421, 0.0040319885], [0.1197, 0.02462, 0.001894], 0.30188913, -3360.578115),
    "weibull right": ([-2.1059344, 1.2298761, 0.0040576931], [0.1566, 0.03418, 0.001997], 0.293809, -2966.977730),
    "weibull both": ([-2.2126274, 1.2527037, 0.0041465878], [0.1667, 0.03637, 0.002101], 0.30748218, -2698.754737),
    "lognormal": ([-2.1978083, 1.2066594, 0.0022354727], [0.1221, 0.0252, 0.002018], 0.32041035, -3612.079997),
    "lognormal left": ([-2.2390455, 1.2147869, 0.0020783144], [0.1264, 0.026, 0.002042], 0.32044293, -3362.387412),
    "lognormal right": ([-2.4308604, 1.2591546, 0.002248241], [0.159, 0.03412, 0.002223], 0.33131993, -2942.971085),
    "lognormal both": ([-2.5499642, 1.2840927, 0.0020929832], [0.1722, 0.03687, 0.002285], 0.33560342, -2692.154648),
    "gaussian left": ([-192.09106, 49.334812, 0.16964337], [4.863, 0.9988, 0.0778], 12.148986, -3484.584214),
    "gaussian right": ([-126.94069, 34.547701, 0.081024982], [4.058, 0.8678, 0.05778], 8.6847183, -3070.858280),
    "gaussian both": ([-140.56466, 37.406406, 0.079543189], [4.785, 1.021, 0.06403], 9.4452369, -2747.956479),
    "binomial identity": ([0.61174205, -0.059176801, -0.002063193], [0.1821, 0.0376, 0.003314], None, -663.216666),
}
LIMITS = {"left": (15, np.inf), "right": (0, 50), "both": (15, 50)}  # beyond which a count of stations is censored


def fitted(case, prior):
    family, _, variant = case.partition(" ")
    quakes = pd.read_csv(DATA / "quakes.csv")
    quakes["y"] = {"binomial": quakes.depth > 300, "beta": quakes.stations / 140}.get(family, quakes.stations)
    if case == "binomial identity":  # under which the fit to depths ends on a wall
        quakes["y"] = quakes.long > 182
    options = {"link": variant or None}
    if variant in LIMITS:
        low, high = LIMITS[variant]
        quakes["side"], quakes["y"] = (quakes.y > high) * 1 - (quakes.y < low), quakes.y.clip(low, high)
        options = {"censored": "side"}
    return fl.glm("y ~ mag + lat", quakes, family=family, prior=prior, method="laplace", rng=0, **options)


@pytest.mark.parametrize("prior", [None, fl.priors.Flat()], ids=["default prior", "flat prior"])
@pytest.mark.parametrize("case", REFERENCES)
def test_estimates_errors_and_likelihood(case, prior):
    coefficients, errors, dispersion, log_likelihood = REFERENCES[case]
    fit, estimates = fitted(case, prior), coefficients + ([dispersion] if dispersion else [])
    assert fit.log_likelihood(estimates).sum() == pytest.approx(log_likelihood, abs=1e-4)
    # Each prior is worth about one row in 1000, which moves an estimate by about 1 / sqrt(1000) standard errors.
    has_priors = prior is None or dispersion is not None
    assert np.abs((fit.mode - estimates) / fit.sd).max() < (0.1 if has_priors else 1e-4)
    assert_allclose(fit.sd[:3], errors, rtol=0.01 if has_priors else 1e-3)
