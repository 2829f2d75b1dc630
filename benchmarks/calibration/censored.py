"""How often the intervals of censored densities hold the truth, for the table in docs/methods/density_study.md."""

import argparse
import time

import numpy as np
from scipy import stats

import fastlap as fl

WEIBULL, LOGNORMAL, NORMAL = stats.weibull_min(1.5, scale=10), stats.lognorm(1, scale=10), stats.norm()
POSITIVE = {"bounds": (0, None)}
# The law; its low and high limits, for n rows; any step that the values are rounded to; and the options of the fit.
DESIGNS = {
    "Weibull, staggered entry": (WEIBULL, lambda rng, n: (-np.inf, rng.uniform(0, 20, n)), 0, POSITIVE),
    "Lognormal, drop-outs": (LOGNORMAL, lambda rng, n: (-np.inf, rng.exponential(40, n)), 0, POSITIVE),
    "Weibull, study ends early": (WEIBULL, lambda rng, n: (-np.inf, WEIBULL.ppf(0.15)), 0, POSITIVE),
    "Weibull, whole days": (WEIBULL, lambda rng, n: (-np.inf, np.minimum(rng.exponential(30, n), 14)), 1, POSITIVE),
    "Lognormal, detection limit": (LOGNORMAL, lambda rng, n: (7, np.inf), 0, POSITIVE),
    "Normal, both sides": (NORMAL, lambda rng, n: (rng.uniform(-2, 0, n), rng.uniform(0, 2, n)), 0, {}),
}
# The cdf and the quantiles are judged at the values that leave these shares of the exact ones below.
SHARES = [0.1, 0.3, 0.5, 0.7, 0.9]
FAR = np.array([0.001, 0.999])


def holds(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


def sample(design, n, rng):
    law, limits, step, _ = design
    truth, (low, high) = law.rvs(n, random_state=rng), limits(rng, n)
    x = np.clip(truth, low, high)
    return np.round(x / step) * step if step else x, 1 * (truth > high) - 1 * (truth < low)


def row(design, n, repeats):
    law, _, _, options = design
    x, codes = sample(design, 100_000, np.random.default_rng(0))
    places = np.quantile(x[codes == 0], SHARES)
    hidden = FAR[[(codes < 0).any(), (codes > 0).any()]]
    covered, seconds = [], []
    for seed in range(repeats):
        x, censored = sample(design, n, np.random.default_rng([n, seed]))
        start = time.process_time()
        fit = fl.density(x, censored=censored, rng=seed, threads=1, progress=False, **options)
        seconds.append(time.process_time() - start)
        cdf = holds(fit.probability(high=places), law.cdf(places))
        quantiles, far = holds(fit.quantile(law.cdf(places)), places), holds(fit.quantile(hidden), law.ppf(hidden))
        covered.append([cdf, quantiles, far, holds(fit.moments()["mean"], law.mean())])
    shares = [np.mean(codes != 0), *np.mean(covered, axis=0)]
    return [*(f"{100 * share:.0f}" for share in shares), f"{np.median(seconds):.2f}", f"{max(seconds):.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=60)
    repeats = parser.parse_args().repeats
    print("| Design | n | % censored | cdf | Quantiles | Far quantile | Mean | Median seconds | Most |")
    print("|---" * 9 + "|")
    for name, design in DESIGNS.items():
        for n in (100, 2000):
            print("|", " | ".join([name, str(n), *row(design, n, repeats)]), "|", flush=True)
