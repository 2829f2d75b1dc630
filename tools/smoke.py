"""Runs the main jobs on an installed fastlap, with none of its extras."""

import platform
from importlib.metadata import version
from importlib.resources import files

import numpy as np

import fastlap as fl

assert "site-packages" in fl.__file__, f"{fl.__file__} is not an installed copy"
assert (files(fl) / "py.typed").is_file()
assert (files(fl) / "_core" / "simd" / "simd.pyi").is_file()
rng = np.random.default_rng(0)

low, high = fl.density(rng.normal(size=2000), rng=rng).band([-1.0, 0.0, 1.0])
assert np.all(low < high)
np.testing.assert_allclose((low + high) / 2, [0.242, 0.399, 0.242], atol=0.05)

X = rng.normal(size=(5000, 2))
y = rng.random(5000) < 1 / (1 + np.exp(-X @ [1.0, -0.5]))
np.testing.assert_allclose(fl.glm(X, y, family="binomial", rng=rng).mean[-2:], [1.0, -0.5], atol=0.2)


def logp(v, centre):
    return -np.sum((v - centre) ** 2) / 2


model = fl.Custom(logp, np.zeros(2), args=(np.array([1.0, 2.0]),))
assert model.compiled
np.testing.assert_allclose(fl.fit(model, rng=rng).mean, [1.0, 2.0], atol=0.2)

versions = ", ".join(
    f"{name} {version(name)}" for name in ("fastlap-bayes", "numpy", "scipy", "numba", "threadpoolctl")
)
print(f"Passed on Python {platform.python_version()} with {versions}, using {fl.kernels.simd_path()}.")
