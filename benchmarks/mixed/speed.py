"""Mixed and additive fits against their peers. The arguments choose among `mixed`, `additive` and `nutpie`.

It needs R with lme4, glmmTMB, mgcv and HSAUR3, and the `bench` extra. The exit status is 1 if a target is missed.
"""

import subprocess
import sys
import time
import warnings

import numpy as np
from scipy.stats import gmean

import fastlap as fl
from benchmarks.compare.targets import print_targets
from benchmarks.mixed.data import ADDITIVE, FOLDER, MIXED, SCRIPT

REPEATS, ENOUGH_SECONDS = 9, 2
PEER_CAP = 20  # seconds, at which a peer is cut off and counted
SLOW_GAM_ROWS = 10_000  # from here `bam` is many times the faster
ERROR_SEEDS = {2000: 8, 200_000: 1}
SAMPLED = ["sleepstudy", "cbpp", "toenail", "grouseticks", "VerbAgg"]
EFFECTIVE_DRAWS = 2500


def median_seconds(job):
    times = []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        job(len(times))
        times.append(time.perf_counter() - start)
    return np.median(times)


def fitted(case, seed, method="auto"):
    fit = fl.glm(case.formula, case.frame, family=case.family, method=method, rng=seed, progress=False)
    fit.sd, fit.interval()
    return fit


def in_r(peer, case):
    FOLDER.mkdir(parents=True, exist_ok=True)
    case.frame.to_csv(FOLDER / "data.csv", index=False)
    command = ["Rscript", SCRIPT, peer, FOLDER / "data.csv", case.formula, case.family, *case.groups]
    try:
        return float(subprocess.run(command, capture_output=True, check=True, timeout=PEER_CAP + 3).stdout)
    except subprocess.TimeoutExpired:
        return PEER_CAP


def by_gpboost(case, model):
    """It has no correlations and no trials, so it is left out where a model has those."""
    import gpboost

    if any(name.startswith("cor(") for name in model.names) or model.response.trials.max() > 1:
        return np.inf
    likelihood = {"binomial": "bernoulli_logit"}.get(case.family, case.family)
    X, y, groups = model.ordinary.predictors.dense_matrix(case.frame), model.response.y, case.frame[list(case.groups)]

    def seconds(method):
        return median_seconds(
            lambda _: gpboost.GPModel(group_data=groups, likelihood=likelihood, matrix_inversion_method=method).fit(
                y, X
            )
        )

    with warnings.catch_warnings(action="ignore"):
        return min(map(seconds, ["cholesky", "iterative"][: 1 + (len(case.groups) > 1)]))


def mixed():
    print("| Data | Checked | With its effects | Laplace | lme4 | glmmTMB | GPBoost |   (ms)")
    on_lme4, on_fastest = [], []
    for name, make in MIXED.items():
        case = make()
        model = fitted(case, 0, "laplace").model
        checked = median_seconds(lambda seed, case=case: fitted(case, seed))
        whole = median_seconds(lambda seed, case=case: fitted(case, seed).random_effects(case.groups[0]))
        laplace = median_seconds(lambda seed, case=case: fitted(case, seed, "laplace"))
        peers = in_r("lme4", case), in_r("glmmTMB", case), by_gpboost(case, model)
        cells = [f"{1e3 * one:.0f}" if one < np.inf else "" for one in (checked, whole, laplace, *peers)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        on_lme4.append(peers[0] / checked)
        on_fastest.append(min(peers) / laplace)
    yield _target("checked, on lme4", on_lme4, 1)
    yield _target("Laplace, on the fastest", on_fastest, 2)


def additive():
    print("| Data | Checked, ms | With its curves | mgcv, ms | Error | mgcv's |   (against the true linear predictor)")
    speeds, errors = [], []
    for name, make in ADDITIVE.items():
        rows = []
        for seed in range(ERROR_SEEDS[len(make().frame)]):
            case = make(seed=seed)
            fit, found = fitted(case, seed), []
            for peer in ["bam", "gam"][: 1 + (len(case.frame) < SLOW_GAM_ROWS and not seed)]:
                found.append((in_r(peer, case), np.fromfile(FOLDER / "data.csv.eta")))
            seconds, eta = min(found, key=lambda one: one[0])
            own = fit._fitted_rows("predict", slice(None)).mean_predictors()
            misses = [np.sqrt(np.mean(np.square(one - case.truth))) for one in (own, eta)]
            checked = median_seconds(lambda seed, case=case: fitted(case, seed))
            whole = median_seconds(lambda seed, case=case: fitted(case, seed).predict(case.frame[:100], level=0.95))
            rows.append([checked, whole, seconds, *misses])
        own, whole, peer, error, peer_error = gmean(rows)
        times = " | ".join(f"{1e3 * one:.0f}" for one in (own, whole, peer))
        print(f"| {name} | {times} | {error:.3f} | {peer_error:.3f} |", flush=True)
        speeds.append(peer / own)
        errors.append(error / peer_error)
    yield _target("four smooths, on mgcv", speeds, 1.5)
    yield (
        "their error",
        f"{gmean(errors):.2f} of mgcv's",
        f"at worst {max(errors):.2f}",
        "at most 1",
        gmean(errors) <= 1,
    )


def nutpie():
    from benchmarks.mixed.pymc_peer import seconds_per_effective_draw

    print("| Data | Checked, ms | nutpie, s |")
    ratios = []
    for name in SAMPLED:
        case = MIXED[name]()
        peer = EFFECTIVE_DRAWS * seconds_per_effective_draw(fitted(case, 0).model, case.frame)
        own = median_seconds(lambda seed, case=case: fitted(case, seed))
        print(f"| {name} | {1e3 * own:.0f} | {peer:.1f} |", flush=True)
        ratios.append(peer / own)
    yield _target("checked, on nutpie", ratios, 20)


def _target(label, ratios, least):
    mean = gmean(ratios)
    return label, f"{mean:.1f} times as fast", f"at worst {min(ratios):.1f}", f"at least {least}", mean >= least


def main(*names):
    parts = [part for part in (mixed, additive, nutpie) if not names or part.__name__ in names]
    met = [print_targets(list(part())) for part in parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
