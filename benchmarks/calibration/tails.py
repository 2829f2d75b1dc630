"""How often the default 95% intervals of `density` hold far quantiles, tail probabilities and moments, and how wide.

python -m benchmarks.calibration.tails [samples] [part of a law's name ...]
"""

import sys
import zlib

import numpy as np
from scipy import stats

import fastlap as fl

LAWS = {
    "Normal": stats.norm(),
    "Exponential": stats.expon(),
    "Lognormal": stats.lognorm(1),
    "Student t(3)": stats.t(3),
    "Pareto(3)": stats.pareto(3),
    # These were kept out of all tuning.
    "Gumbel †": stats.gumbel_r(),
    "Weibull(0.7) †": stats.weibull_min(0.7),
    "Student t(5) †": stats.t(5),
}
SIZES, SAMPLES = (50, 200, 2000), 200
EXPECTED_BEYOND = np.array([2, 0.2, 0.02])  # observations past each far quantile: at n = 200, 0.99, 0.999 and 0.9999
QUESTIONS = ["Far quantiles", "Their probabilities", "Other side", "Mean", "sd"]


def study(name, n, samples, seed=1):
    """For each question: whether it was covered and its width, each with a row for each sample.

    Every other sample is negated, so that the long tail is on each side in turn. The width of a quantile is over its
    distance from the median, that of a moment is over the true sd, and that of a probability is its upper end over it.
    """
    law, tails = LAWS[name], EXPECTED_BEYOND / n
    far, other, median = law.isf(tails), law.ppf(tails), law.median()
    rng, rows = np.random.default_rng([seed, n, zlib.crc32(name.encode())]), []
    for sample in range(samples):
        sign = (-1) ** sample
        fit = fl.density(sign * law.rvs(n, random_state=rng), rng=rng, threads=1, progress=False)
        moments = fit.moments()
        quantiles = np.sort(sign * np.array(fit.quantile(0.5 + sign * np.append(0.5 - tails, tails - 0.5))[1:]), axis=0)
        beyond = fit.probability(low=far) if sign > 0 else fit.probability(high=-far)
        rows.append(
            [
                _judged(quantiles[:, : len(tails)], far, far - median),
                (_judged(beyond[1:], tails, tails)[0], beyond.high / tails),
                _judged(quantiles[:, len(tails) :], other, median - other),
                _judged(moments["mean"][1:], sign * law.mean(), law.std()),
                _judged(moments["sd"][1:], law.std(), law.std()),
            ]
        )
    return {question: np.swapaxes([row[k] for row in rows], 0, 1) for k, question in enumerate(QUESTIONS)}


def _judged(ends, truth, unit):
    """A NaN interval is a miss, and infinitely wide."""
    low, high = ends
    return np.atleast_1d(
        (low <= truth) & (truth <= high), np.nan_to_num((high - low) / unit, nan=np.inf, posinf=np.inf)
    )


def cell(held, widths):
    """The coverages in percent, and the median widths."""
    medians = np.quantile(widths, 0.5, axis=0, method="inverted_cdf")
    return (
        f"{', '.join(f'{100 * share:.0f}' for share in held.mean(axis=0))} ({', '.join(f'{w:.2g}' for w in medians)})"
    )


def main():
    samples, wanted = int(sys.argv[1]) if sys.argv[1:] else SAMPLES, sys.argv[2:]
    print(f"| Law | n | {' | '.join(QUESTIONS)} |\n|---|---|{'---|' * len(QUESTIONS)}")
    for name in (name for name in LAWS if not wanted or any(part in name for part in wanted)):
        for n in SIZES:
            cells = [cell(*found) for found in study(name, n, samples).values()]
            print("|", " | ".join([name, str(n), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
