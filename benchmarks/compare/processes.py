"""What a new process costs, in time and in memory."""

import subprocess
import sys

from benchmarks.timing import side_by_side

SAMPLES = {
    "normal": "rng.normal(size=N)",
    "two modes": "rng.normal(size=N) + 4 * (rng.random(N) < 0.4)",
    "Cauchy": "rng.standard_cauchy(N)",
}
# Linux only. getrusage would not do: a child's peak there starts from its parent's.
MEMORY_SCRIPT = """
import numpy as np, fastlap as fl
def status(name):
    return 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
rng, N, x = np.random.default_rng(0), 10**4, np.empty(10**7)
for block in x.reshape(-1, N):
    block[:] = {sample}
before = status("VmRSS")
fl.density(x, rng=0).band(np.linspace(-4, 8, 200))
print(status("VmHWM") - before)
"""
LOGISTIC = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 10))
y = rng.logistic(size=1000) < X[:, 0]
"""
WITH_FASTLAP = (
    "import fastlap as fl; fl.glm(X, y, family='binomial', prior=fl.priors.Normal(1), intercept=False).interval()"
)
WITH_PYMC = """
import pymc as pm
with pm.Model():
    pm.Bernoulli("y", logit_p=X @ pm.Normal("v", shape=10), observed=y)
    pm.sample(nuts_sampler="nutpie", chains=4, cores=2, progressbar=False)
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def cold_starts():
    for name, sample in SAMPLES.items():
        code = (
            "import numpy as np, fastlap as fl; rng, N = np.random.default_rng(0), 1000; "
            f"fl.density({sample}).band(np.linspace(-4, 8, 200))"
        )
        ours, theirs = side_by_side(lambda code=code: python(code), lambda: python("import numpy, scipy.linalg"))
        detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
        yield f"new process, {name}", f"{ours / theirs:.2f} times as long", detail, "at most 2", ours / theirs <= 2


def first_posterior():
    """PyMC keeps whatever it has cached on disk from the rounds before."""
    ours, theirs = side_by_side(lambda: python(LOGISTIC + WITH_FASTLAP), lambda: python(LOGISTIC + WITH_PYMC), rounds=3)
    detail = f"{ours:.2f} s against {theirs:.1f} s (PyMC, nutpie)"
    yield "new process, logistic", f"{theirs / ours:.0f} times as fast", detail, "at least 20", theirs / ours >= 20


def memory():
    for name, sample in SAMPLES.items():
        extra = int(python(MEMORY_SCRIPT.format(sample=sample))) / 1e6
        yield f"1e7 points, {name}", f"{extra:.0f} MB", "peak beyond the data", "under 50", extra < 50
