"""How the mode nears the truth, and the prior washes out (Spokoiny 2023, sections 2 to 4). Writes estimation.png."""

import matplotlib.pyplot as plt
import numpy as np
from study import COEFFICIENTS, density, logistic, panel, smooth_truth

import fastlap as fl

SIZES = [10**3, 10**4, 10**5, 10**6, 10**7]
rng = np.random.default_rng(0)


def replicated(function, replicates):
    return np.moveaxis([[function(n) for n in SIZES] for _ in range(replicates)], 2, 0)


def remainders(n):
    found = fl.theory.expansions(logistic(n, rng)[0], COEFFICIENTS)
    return found.fisher_remainder, found.wilks_remainder, found.loss / found.risk


def washing_out(n):
    lap = logistic(n, rng, scale=0.3)[0]
    found = fl.theory.bvm(lap)
    return found.light_penalty, found.light_bias, found.limit.tv_bound, fl.accuracy(lap, rng=rng).tv


def losses(n):
    for s0 in (1, 2):
        truth = smooth_truth(s0)
        for prior in (fl.theory.sobolev_prior(n, 4, s0), fl.theory.truncation_prior(n, s0)):
            mode = density(n, truth, 512, prior, rng).mode
            yield np.linalg.norm(np.pad(mode, (0, len(truth) - len(mode))) - truth)


figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
fisher, wilks, ratios = replicated(remainders, 200)
panel(axes[0], "Remainders", "n", SIZES, {"Fisher": (fisher, -0.25), "Wilks": (wilks, -0.5)})
print(f"mean loss over first-order risk: {ratios.mean():.3f} +- {ratios.std() / np.sqrt(ratios.size):.3f}")
labels = {"light penalty": -1, "light bias": 0, "Laplace to the limit": -0.5, "posterior to Laplace": -0.5}
curves = dict(zip(labels, zip(replicated(washing_out, 5), labels.values(), strict=True), strict=True))
panel(axes[1], "Bernstein-von Mises", "n", SIZES, curves)
labels = {f"{kind}, s0 = {s0}": -s0 / (2 * s0 + 1) for s0 in (1, 2) for kind in ("Sobolev", "truncation")}
values = replicated(lambda n: list(losses(n)), 10)
panel(
    axes[2], "Error of the mode", "n", SIZES, dict(zip(labels, zip(values, labels.values(), strict=True), strict=True))
)
figure.savefig("estimation.png", dpi=80)
