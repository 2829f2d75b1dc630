"""Effective draws a second against nutpie and NumPyro, on two cores; and a user's own model against a NumPy loop."""

import logging
import time

import numpy as np

import fastlap as fl
from benchmarks.prototype import numpy_mala
from benchmarks.suite.problems import logistic_data, student_grad, student_logp, two_humps
from benchmarks.timing import side_by_side
from fastlap.engine.results.diagnostics import Series

CHAINS, DRAWS, ROUNDS = 4, 2000, 3
WARMUP = 400  # nutpie's own default


def rate(run, seed):
    """Warm-up included, for the worst coordinate, over values and squares."""
    start = time.perf_counter()
    values = run(seed)
    seconds = time.perf_counter() - start
    columns = np.moveaxis(values - values.mean(axis=(0, 1)), 2, 0)
    return min(Series(column**power).ess_mean() for column in columns for power in (1, 2)) / seconds, values


def peers(log_likelihood, sds):
    """Compiled samplers of v ~ N(0, sds^2) with log_likelihood(v, softplus, logsumexp), by name."""
    import jax
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    logging.getLogger("pymc").setLevel(logging.ERROR)
    with pm.Model() as model:
        pm.Potential("data", log_likelihood(pm.Normal("v", 0, sds), pt.softplus, pt.logsumexp))
    compiled = nutpie.compile_pymc_model(model)

    def by_nutpie(seed, low_rank):
        options = {"chains": CHAINS, "cores": 2, "progress_bar": False, "low_rank_modified_mass_matrix": low_rank}
        return nutpie.sample(compiled, draws=DRAWS, tune=WARMUP, seed=seed, **options).posterior["v"].values

    def potential(v):
        return ((v / sds) ** 2).sum() / 2 - log_likelihood(v, jax.nn.softplus, jax.nn.logsumexp)

    @jax.pmap
    def by_numpyro(key):
        kernel = numpyro.infer.NUTS(potential_fn=potential, dense_mass=True)
        run = numpyro.infer.MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        run.run(key, init_params=jax.numpy.zeros(len(sds)))
        return run.get_samples()

    return {
        "nutpie": lambda seed: by_nutpie(seed, False),
        "nutpie, low rank": lambda seed: by_nutpie(seed, True),
        "NumPyro": lambda seed: np.asarray(by_numpyro(jax.random.split(jax.random.key(seed), CHAINS))),
    }


def race(label, build, log_likelihood, sds, target):
    """fastlap's time includes building the model and finding its mode."""
    runs = {"ours": lambda seed: fl.sample(build(), draws=DRAWS, rng=seed, progress=False).values}
    runs |= peers(log_likelihood, sds)
    first = {name: rate(run, 0)[1] for name, run in runs.items()}  # which also compiles
    for values in first.values():
        assert np.all(np.abs((values - first["ours"]).mean(axis=(0, 1))) < 0.2 * values.std(axis=(0, 1)))
    own, *others = np.median([[rate(run, seed)[0] for run in runs.values()] for seed in range(1, ROUNDS + 1)], axis=0)
    best, name = max(zip(others, list(runs)[1:], strict=True))
    detail = f"{own:.0f} against {best:.0f} a second ({name})"
    return label, f"{own / best:.0f} times as fast", detail, f"at least {target}", own / best >= target


def effective_draws():
    X, y = logistic_data(1000, 25)
    yield race(
        "draws, logistic 1000 x 25",
        lambda: fl.GLM(X, y, family="binomial", prior=fl.priors.Normal(1), intercept=False),
        lambda v, softplus, _: (y @ X * v).sum() - softplus(v @ X.T).sum(),
        np.ones(25),
        40,
    )
    x, basis = two_humps(1000), fl.bases.Cosine(32, (0, 1))
    table, sums = basis((np.arange(256) + 0.5) / 256), basis(x).sum(axis=0)
    yield race(
        "draws, 32 cosines",
        lambda: fl.LogDensity(x, basis=basis, prior=fl.priors.Sobolev(2, 10)),
        lambda v, _, logsumexp: (sums * v).sum() - len(x) * logsumexp(v @ table.T),
        np.sqrt(10) / np.arange(1, 33) ** 2,
        40,
    )


def custom_mala():
    """One chain on one thread, with the same start, preconditioner, step size and length. Compiling is left out."""
    args, draws = (np.linspace(0.5, 2, 10), 7.0), 50_000
    model = fl.Custom(student_logp, np.ones(10), grad=student_grad, args=args)
    cov = fl.laplace(model).cov

    def ours():
        settings = {"init": np.zeros(10), "cov": cov, "step_size": 1, "warmup": 0}
        return fl.sample(model, method="mala", draws=draws, chains=1, rng=0, threads=1, **settings)

    def theirs():
        return numpy_mala(
            lambda v: student_logp(v, *args), lambda v: student_grad(v, *args), np.zeros(10), cov, 1, draws
        )

    run = ours()
    assert np.all(np.abs(theirs().std(axis=0) - run.sd) < 5 * np.sqrt(2) * run.mcse_sd)
    own, time = side_by_side(ours, theirs, rounds=7)
    detail = f"{own / draws * 1e6:.2f} us against {time / draws * 1e6:.1f} us a draw"
    yield "MALA, Custom, 10-D", f"{time / own:.0f} times as fast", detail, "at least 20", time / own >= 20
