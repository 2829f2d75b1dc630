"""The timings. Each runs in a forked child, so that it can be cut off, and leaves no spinning threads behind."""

import contextlib
import functools
import gc
import io
import multiprocessing
import time
import warnings

import numpy as np
import statsmodels.formula.api as smf
from scipy.special import expit, ndtr
from threadpoolctl import threadpool_limits

import fastlap as fl
from benchmarks.compare.grid import peers, problems
from benchmarks.timing import side_by_side

# A job of under so many seconds is repeated, and a slower one is timed once. A forked child's first call takes up to
# 0.1 s longer, as it copies the pages that it touches, and its next few are slow too.
QUICK = 0.6
ROUNDS = 5
# A peer is cut off at this many times the best peer's time so far, but never before LEAST_WAIT seconds, in which it
# may only have warmed up.
BEATEN = 1.3
LEAST_WAIT = 0.25
MOST_DISAGREEMENT = 1.0  # in standard errors, for the median slope. Beyond it a peer has not solved the problem
LOOP_FITS, LOOP_ROWS, LOOP_COLUMNS, LOOP_LEVELS = 200, 200, 3, 3
# statsmodels' own class for each family, which is faster than its GLM.
LOOP_PEERS = {
    "gaussian": (smf.ols, {}),
    "binomial": (smf.logit, {"disp": False}),
    "poisson": (smf.poisson, {"disp": False}),
}
PREDICTED_SHAPE = (1_000_000, 20)
FITTED_ROWS = 5000
INVERSE_LINKS = {
    "gaussian": lambda eta: eta,
    "binomial": expit,
    "probit": ndtr,
    "poisson": np.exp,
    "negative_binomial": np.exp,
    "gamma": np.exp,
    "student_t": lambda eta: eta,
    "beta": expit,
    "zero_inflated_poisson": np.exp,
    "zero_inflated_negative_binomial": np.exp,
    "weibull": np.exp,
    "lognormal": np.exp,
}


def timed(job, limit, threads=None):
    """The `seconds` of a job and its `result`; or an `error`; or the limit, if it was `cut` off there."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_time_in_child, args=(job, threads, sender))
    gc.freeze()  # or a collection in the child would copy every page
    child.start()
    sender.close()
    try:
        receiver.recv()
        return receiver.recv() | receiver.recv() if receiver.poll(limit) else {"seconds": limit, "cut": True}
    except EOFError:
        return {"error": "the process died"}
    finally:
        child.kill()
        child.join()


def _time_in_child(job, threads, sender):
    """It sends three messages: at the start, after the first call, and after any repeats."""
    with (
        threadpool_limits(threads),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        sender.send({})
        start = time.perf_counter()
        try:
            first = {"result": job(), "seconds": time.perf_counter() - start}
        except Exception as error:
            first = {"error": f"{type(error).__name__}: {error}"}
        sender.send(first)
        is_quick = first.get("seconds", np.inf) < QUICK
        sender.send({"seconds": side_by_side(job, rounds=ROUNDS)[0]} if is_quick else {})


def _answer(problem, interface, method):
    fit = problem.fit(interface, method)
    fit.interval(), fit.sd
    return {"method": fit.method, "slopes": fit.mean[[name.startswith("x") for name in fit.names]].tolist()}


def fastlap_fits(problem, interface, limit):
    """From the data to the sds and intervals, unchecked and by default. Each result has the method and the slopes."""
    methods = {"laplace": "laplace", "checked": "auto"}
    return {
        key: timed(functools.partial(_answer, problem, interface, method), limit) for key, method in methods.items()
    }


def own_formula_reading(problem, limit):
    """The seconds that a formula adds to a fit by fastlap. Under a given prior, a model only reads its data."""

    def seconds(*data):
        return timed(lambda: fl.GLM(*data, prior=fl.priors.Normal(1), family="student_t").dim, limit)["seconds"]

    return max(seconds(problem.formula, problem.frame) - seconds(problem.X, problem.y), 0)


def fastest_peer(problem, cap, reference):
    """The best of the peers that reach the `reference` slopes, each on its better number of threads."""
    best = {"error": "no peer"}
    for name, peer in peers.PEERS[problem.family].items():
        for threads in (None, 1):
            limit = min(cap, max(BEATEN * best.get("seconds", cap), LEAST_WAIT))
            run = timed(functools.partial(peer, problem), limit, threads)
            if "error" in run or ("result" in run and not _agree(run.pop("result"), reference)):
                break
            if run["seconds"] < best.get("seconds", np.inf):
                best = run | {"name": name}
            if run["seconds"] == cap:  # so long a job is no faster on one thread
                break
    return best


def _agree(estimates, reference):
    """A wrong answer does not count. Nor does one without standard errors."""
    slopes, errors = estimates
    gaps = np.nan_to_num(np.abs(slopes - (slopes if reference is None else reference)) / errors, nan=np.inf)
    return np.median(gaps) < MOST_DISAGREEMENT


def formula_reading(problem, cap):
    """The peers' time to make their matrix from a formula."""
    return timed(lambda: bool(peers.read_formula(problem)), cap)


def loop_of_small_fits(family):
    """Fits by formula to many small frames with a factor of text, as in an analysis by group."""
    problem = problems.simulate(family, LOOP_FITS * LOOP_ROWS, LOOP_COLUMNS, LOOP_LEVELS)
    table = problem.frame.astype({"group": str})
    frames = [frame for _, frame in table.groupby(np.arange(len(table)) % LOOP_FITS)]
    model, options = LOOP_PEERS[family]
    jobs = [
        lambda: [fl.glm(problem.formula, frame, family=family).interval() for frame in frames],
        lambda: [model(problem.formula, frame).fit(**options).conf_int() for frame in frames],
    ]
    with threadpool_limits(1):
        return dict(zip(["fastlap", "statsmodels"], side_by_side(*jobs, rounds=ROUNDS), strict=True))


def prediction(family, limit):
    """`predict` against the plug-in mean, which ignores the posterior's spread."""
    problem = problems.simulate(family, *PREDICTED_SHAPE)
    X = problem.X
    try:
        fit = problem._replace(X=X[:FITTED_ROWS], y=problem.y[:FITTED_ROWS]).fit("arrays")
    except ValueError as error:
        return {"fastlap": {"error": str(error)}}
    intercept, slopes = fit.mean[0], fit.mean[1 : 1 + X.shape[1]]
    return {
        "fastlap": timed(lambda: len(fit.predict(X)), limit),
        "numpy": timed(lambda: len(INVERSE_LINKS[family](X @ slopes + intercept)), limit),
    }
