"""How time and memory grow, by the asv suite's largest cases, and what a fit on Dask moves.

It writes docs/pictures/scaling.png.
"""

import pickle
import tempfile
import time
import timeit
from pathlib import Path
from unittest import mock

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from distributed import Client, LocalCluster

import fastlap as fl
from benchmarks.suite import growth
from benchmarks.suite.problems import logistic_data, peak_bytes
from fastlap._util.sources import OnDask


def curves():
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    for ax, suite in zip(axes, (growth.DensityInN, growth.GLMInN, growth.GLMInP), strict=True):
        benchmark, seconds = suite(), []
        for size in suite.params:
            benchmark.setup(size)
            seconds.append(min(timeit.repeat(benchmark.job, number=1, repeat=3)))
        slope = np.log(seconds[-1] / seconds[-2]) / np.log(suite.params[-1] / suite.params[-2])
        print(f"{suite.__doc__} Seconds {np.round(seconds, 3)}, last slope {slope:.2f}")
        ax.loglog(suite.params, seconds, "o-")
        ax.tick_params(which="minor", labelbottom=False)
        ax.set_xticks(suite.params, [f"{size:.4g}".replace("e+0", "e") for size in suite.params])
        ax.set(title=suite.__doc__.rstrip("."), xlabel=suite.param_names[0], ylabel="seconds")
    figure.savefig(Path(__file__).parents[1] / "docs" / "pictures" / "scaling.png", dpi=80)


def copies():
    X, y = logistic_data(1_000_000, 50)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "X.npy", X)
        for label, data in {"array": X, "memmap": np.load(path, mmap_mode="r")}.items():
            peak = peak_bytes(lambda data=data: fl.glm(data, y, family="binomial"))
            print(f"1e6 x 50 as {label}: {peak / X.nbytes:.2f} times the size of X")


def on_dask():
    """Bytes are those of each block's result, which is all that a pass sends back."""
    passes, reduce = [], OnDask.reduce

    def counted(source, task, merge):
        result = reduce(source, task, merge)
        passes.append(len(pickle.dumps(result)))
        return result

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster), mock.patch.object(OnDask, "reduce", counted):
        rng = da.random.default_rng(0)
        x, X = (
            rng.normal(size=10**8, chunks=10**7).persist(),
            rng.normal(size=(10**7, 20), chunks=(10**6, 20)).persist(),
        )
        y = (X[:, 0] > rng.logistic(size=10**7, chunks=10**6)).persist()
        da.compute(x.sum(), y.sum())
        jobs = {"density, 1e8": lambda: fl.density(x), "logistic, 1e7 x 20": lambda: fl.glm(X, y, family="binomial")}
        for label, job in jobs.items():
            passes.clear()
            start = time.perf_counter()
            job()
            print(f"{label}: {time.perf_counter() - start:.1f} s, {len(passes)} passes, {sum(passes)} bytes a block")


if __name__ == "__main__":
    curves()
    copies()
    on_dask()
