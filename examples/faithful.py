"""The density of Old Faithful's eruption lengths, with credible bands. Writes faithful.png."""

from pathlib import Path

import numpy as np

import fastlap as fl

eruptions = np.loadtxt(Path(__file__).parent / "data" / "faithful.csv", delimiter=",", skiprows=1, usecols=0)
fit = fl.density(eruptions, rng=0)
print(fit)

ax = fit.plot()
ax.plot(eruptions, np.zeros_like(eruptions), "|", color="black", alpha=0.3, markersize=14)
ax.set(xlabel="eruption length (minutes)", title="Old Faithful")
ax.figure.savefig("faithful.png", dpi=110)
print(f"\nWrote faithful.png. SIMD path: {fl.kernels.simd_path()}")
