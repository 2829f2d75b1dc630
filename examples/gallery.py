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

figure, axes = plt.subplots(5, 3, figsize=(13, 15), layout="constrained")
for ax, (title, (x, options)) in zip(axes.flat, CASES.items(), strict=True):
    fit = fl.density(x, rng=0, progress=False, **options)
    fit.plot(ax)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    if x.ndim == 2:
        ax.plot(*x.to_numpy().T, ".", color="black", markersize=1.5)
    else:
        counts, edges = np.histogram(x[fit.pmf(x) == 0], 120, limits["xlim"])
        ax.stairs(counts / (len(x) * np.diff(edges)), edges, fill=True, color="black", alpha=0.15, zorder=0)
        ax.get_legend().set_visible(ax is axes[0, 1] or bool(fit.atoms()))
        ax.set(xlabel="", ylabel="")
    ax.set(title=title, **limits)
figure.savefig("gallery.png", dpi=80)
