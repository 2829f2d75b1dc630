"""The results on disk as Markdown tables, with the verdict on each target."""

import math
from statistics import geometric_mean, median

import numpy as np

from benchmarks.own_models import models, results

PEERS = {"stanli": "stanli", "pymc": "PyMC", "emcee": "emcee"}
SPELLINGS = {
    "logaddexp": "`y * eta - np.logaddexp(0, eta)`",
    "scipy_stats": "`stats.bernoulli.logpmf(y, expit(eta))`",
    "probabilities": "`y * np.log(p) + (1 - y) * np.log(1 - p)`",
}
# The promise of `fit`: means and the ends of 95% intervals in posterior sds, and sds as a share of the true ones.
MEAN_LIMIT, SD_LIMIT, INTERVAL_LIMIT = 0.1, 0.1, 0.2
PERCENT_PROMISED = 95


def best_runs(runs):
    """The runs with the setting that was the quickest in its first run."""
    first = {}
    for run in runs:
        first.setdefault(run.get("setting"), run["seconds"])
    return [run for run in runs if run.get("setting") == min(first, key=first.get)]


def seconds(job, name, field="seconds"):
    """The median over the runs with the best setting, or NaN if there are none."""
    runs = best_runs(results.load(job, name))
    return median(run[field] for run in runs) if runs else math.nan


def errors(name):
    """The largest error of each fastlap run against the pooled draws of the NUTS runs, as a share of its limit."""
    nuts_runs = [run for peer in ("stanli", "pymc") for run in results.load(peer, name)]
    if not (nuts_runs and results.load("fastlap", name)):
        return [math.nan]
    draws = np.concatenate([run["draws"] for run in nuts_runs])
    mean, sd, ends = draws.mean(axis=0), draws.std(axis=0), np.quantile(draws, [0.025, 0.975], axis=0)
    return [
        np.max(
            [
                np.abs(run["mean"] - mean) / sd / MEAN_LIMIT,
                np.abs(run["sd"] / sd - 1) / SD_LIMIT,
                *np.abs(run["interval"].T - ends) / sd / INTERVAL_LIMIT,
            ]
        )
        for run in results.load("fastlap", name)
    ]


def figure(value):
    """A whole number from 10 up, and two significant figures below that. A missing value is left blank."""
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if value >= 10 else f"{value:#.2g}"


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()


def speed_up(peer, name):
    return seconds(peer, name) / seconds("fastlap", name)


def gradient_speed_up(name):
    return seconds("gradient", name, "peer_seconds") / seconds("gradient", name)


def slow_down(spelling):
    return seconds("glm", spelling) / seconds("glm", spelling, "peer_seconds")


def title(name):
    return name.replace("_", " ").capitalize().replace("Garch", "GARCH").replace("markov", "Markov")


def fit_row(name):
    runs = results.load("fastlap", name)
    compiled = "yes" if all(run["compiled"] for run in runs) else "no"
    return [
        title(name),
        str(len(models.load(name).x0)),
        compiled if runs else "",
        ", ".join(sorted({run["method"] for run in runs})),
        figure(np.max(errors(name))),
        figure(1e3 * seconds("fastlap", name)),
        *(figure(speed_up(peer, name)) for peer in PEERS),
        figure(1e6 * seconds("gradient", name)),
        figure(gradient_speed_up(name)),
    ]


def peer_row(name):
    cells = [title(name)]
    for peer in PEERS:
        runs = best_runs(results.load(peer, name))
        cells.append(f"{figure(seconds(peer, name))} ({runs[0]['setting']})" if runs else "")
    return [*cells, figure(seconds("emcee", name, "calls") / 1e3)]


def verdicts(names):
    """A label, a result, a target and whether it is met. A missing measurement leaves its target unmet."""

    def at_least(label, value, target):
        return label, figure(value), f"at least {target}", value >= target

    def at_most(label, value, target):
        return label, figure(value), f"at most {target}", value <= target

    over = {peer: [speed_up(peer, name) for name in names] for peer in PEERS}
    gradients = [gradient_speed_up(name) for name in names]
    shares = np.concatenate([errors(name) for name in names])
    percent_kept = math.nan if np.isnan(shares).any() else 100 * np.mean(shares <= 1)
    return [
        at_least("Times as fast as stanli, in geometric mean", geometric_mean(over["stanli"]), 4),
        at_least("The same, on the worst model", np.min(over["stanli"]), 1),
        at_least("Times as fast as PyMC with nutpie", geometric_mean(over["pymc"]), 30),
        at_least("Times as fast as emcee", geometric_mean(over["emcee"]), 50),
        at_least("The gradient: times as fast as stanli's", geometric_mean(gradients), 1.5),
        *(at_most(f"{code}: times as long as the GLM", slow_down(one), 3) for one, code in SPELLINGS.items()),
        at_least("Fits that keep the promise, in percent", percent_kept, PERCENT_PROMISED),
    ]


def report(names):
    """Print the tables, and return whether every target is met."""
    speed_ups = [f"× {label}" for label in PEERS.values()]  # noqa: RUF001
    header = ["Model", "Parameters", "Compiled", "Method", "Error", "Fit, ms", *speed_ups, "Gradient, µs", speed_ups[0]]
    print_table(header, map(fit_row, names))
    header = ["Model", *(f"{label}, s" for label in PEERS.values()), "emcee's calls, thousands"]
    print_table(header, map(peer_row, names))
    rows = verdicts(names)
    print_table(
        ["Measure", "Result", "Target"],
        [
            [label, result + ("" if met else ", **missed**") if result else "not measured", target]
            for label, result, target, met in rows
        ],
    )
    return all(met for *_, met in rows)
