"""Default densities of real and simulated data, each over its histogram or its points. Writes gallery.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastlap as fl

faithful, galaxies, births, quakes = (
    pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")
    for name in ("faithful", "galaxies", "birthwt", "quakes")
)
rng = np.random.default_rng(0)
steps = rng.choice([1, 5, 10], 3000, p=[0.5, 0.3, 0.2])
CASES = {
    "Old Faithful, waiting: whole minutes": (faithful.waiting, {}),
    "Galaxies: 82 velocities": (galaxies.velocity, {}),
    "Earthquake magnitudes: cut at 4": (quakes.mag, {}),
    "Mothers' weights: heaped on fives": (births.lwt, {}),
    "Simulated ages: heaped on fives and tens": (np.round(rng.gamma(9, 4.5, 3000) / steps) * steps, {}),
    "Simulated: a spike on a normal": (np.append(rng.normal(size=4500), rng.normal(1, 0.02, 500)), {}),
    "Simulated: poles at both bounds": (rng.beta(0.5, 0.5, 1000), {"bounds": (0, 1)}),
    "Simulated: 200 normals and 1e6": (np.append(rng.normal(size=200), 1e6), {}),
    "Simulated directions: a period of 360": (rng.normal(355, 25, 300) % 360, {"period": 360}),
    "Five points": (np.array([1, 2, 4, 7, 9]), {}),
    "Visits to a doctor: discrete": (births.ftv, {}),
    "Simulated amounts: 60% zeros": (rng.gamma(2, 50, 1000) * (rng.random(1000) < 0.4), {}),
    "Simulated incomes: top-coded": (np.minimum(rng.lognormal(3.6, 0.8, 2000), 200), {}),
    "Old Faithful": (faithful, {}),
    "Earthquakes near Fiji": (quakes[["long", "lat"]], {}),
}

BINS = 100


def bin_edges(x, low, high):
    """At most BINS equal bins. For rounded data each is a round number of steps, with its edges halfway between two."""
    values = np.unique(x)
    step = np.diff(values).min()
    places = (values - values[0]) / step
    if not np.allclose(places, np.round(places), rtol=0, atol=1e-6):
        return np.linspace(low, high, BINS + 1)
    widths = step * np.outer(10.0 ** np.arange(7), [1, 2, 5]).ravel()
    width = widths[np.argmax(widths * BINS >= high - low)]
    return np.arange(values[0] - step / 2, high + width, width)


figure, axes = plt.subplots(6, 3, figsize=(13, 18), layout="constrained")
for ax, (title, (x, options)) in zip(axes[:-1].flat, CASES.items(), strict=True):
    fit = fl.density(x, rng=0, progress=False, **options)
    fit.plot(ax)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    if x.ndim == 2:
        ax.plot(*x.to_numpy().T, ".", color="black", markersize=1.5)
    else:
        if len(continuous := x[fit.pmf(x) == 0]):
            counts, edges = np.histogram(continuous, bin_edges(continuous, *limits["xlim"]))
            ax.stairs(counts / (len(x) * np.diff(edges)), edges, fill=True, color="black", alpha=0.15, zorder=0)
        ax.get_legend().set_visible(ax is axes[0, 1] or bool(fit.atoms()))
        ax.set(xlabel="", ylabel="")
    ax.set(title=title, **limits)

by_weight, by_visits, by_time = axes[-1]
for smokes, group in births.groupby("smoke"):
    label = "smokers" if smokes else "non-smokers"
    fl.density(group.bwt, rng=0, progress=False).plot(by_weight, label=label)
    fl.density(group.ftv, rng=0, progress=False).plot(by_visits, label=label)
for label, scale in {"control": 30, "treated": 50}.items():
    days, last_seen = scale * rng.weibull(2, 600), np.minimum(rng.exponential(150, 600), 60)
    fit = fl.density(np.minimum(days, last_seen), censored=days > last_seen, bounds=(0, None), rng=0, progress=False)
    fit.plot(by_time, label=label)
by_weight.set(title="Birth weights, by group", xlabel="", ylabel="")
by_visits.set(title="Visits to a doctor, by group", xlabel="", ylabel="")
by_time.set(title="Simulated times, censored by day 60", xlabel="", ylabel="")
figure.savefig("gallery.png", dpi=80)
