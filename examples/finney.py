"""The robit analysis of Finney's data in the supplement to Doss and Linero. Writes finney.png and finney_5000.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import special

import fastlap as fl

DATA = Path(__file__).parent / "data"
OUTLIERS = [3, 17]
volume, rate, y = np.loadtxt(DATA / "finney.csv", delimiter=",", skiprows=1).T
points = np.column_stack([volume, rate])
moved = points.copy()
moved[OUTLIERS] = (0.525, 1.05), (0.595, 0.99)  # the supplement does not give its own
VERSIONS = {
    "removed": (np.delete(points, OUTLIERS, axis=0), np.delete(y, OUTLIERS)),
    "original": (points, y),
    "moved": (moved, y),
}
rng, df = np.random.default_rng(0), fl.Hyper(0.1, 100, fl.priors.Gamma(2, 0.1))


def design(points):
    return np.column_stack([np.ones(len(points)), np.log(points)])


def printed_prior(X):
    return fl.priors.StudentT(3, scatter=1e4 * np.linalg.inv(X.T @ X))


def independent_prior(X):
    return fl.priors.StudentT(3, np.sqrt(np.diag(1e4 * np.linalg.inv(X.T @ X))))


def analyse(X, y, prior):
    """The empirical Bayes result, and the mean squared errors of the logistic and probit fits over the robit's."""
    eb = fl.empirical_bayes(fl.GLM(X, y, family=fl.families.Robit(df), prior=prior), rng=rng)
    fitted = eb.sensitivity(lambda v, d: special.stdtr(d, v @ X.T), eb.optimum, vectorized=True).estimate[0]
    others = [fl.glm(X, y, family=family, prior=prior, rng=rng).predict(X) for family in ("binomial", "probit")]
    return eb, [np.mean((y - other) ** 2) / np.mean((y - fitted) ** 2) for other in others]


def table_and_first_figure():
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    left.plot(*points[y == 0].T, "o", color="grey", fillstyle="none", label="y = 0")
    left.plot(*np.delete(points, OUTLIERS, axis=0)[np.delete(y, OUTLIERS) == 1].T, "s", color="black", label="y = 1")
    left.plot(*points[OUTLIERS].T, "^", color="C1", label="the outliers")
    left.plot(*moved[OUTLIERS].T, "X", color="C2", label="the outliers, moved")
    left.set(xlabel="volume", ylabel="rate")
    left.legend(frameon=False)

    exact, grid = np.genfromtxt(DATA / "finney_exact.csv", delimiter=",", names=True), np.linspace(0.1, 10, 200)
    print("| Prior | Outliers | Optimum | 95% Monte Carlo interval | Logistic / robit | Probit / robit |")
    for prior_of in (printed_prior, independent_prior):
        for name, (rows, outcomes) in VERSIONS.items():
            eb, ratios = analyse(design(rows), outcomes, prior_of(design(rows)))
            print(
                f"| {prior_of.__name__} | {name} | {eb.optimum:.3f} |",
                "{:.3f} to {:.3f} |".format(*eb.interval),
                end="",
            )
            print(" {:.2f} | {:.2f} |".format(*ratios))
            if prior_of is printed_prior:
                (line,) = middle.plot(grid, np.exp(eb.log_marginal(grid)), label=f"outliers: {name}")
                middle.plot(exact["df"], np.exp(exact[name] - exact[name].max()), ".", color=line.get_color())
                if name == "original":
                    eb.plot(right)
    middle.set(xlabel="df", ylabel="marginal likelihood; the dots are exact")
    middle.legend(frameon=False)
    figure.savefig("finney.png", dpi=80)


def second_figure(n=5000, true_df=0.55):
    """Draws at one df, reweighted to others, against the joint run. Each has 2000 draws."""
    X = design(points)
    coefficients = fl.glm(X, y, family=fl.families.Robit(df), prior=printed_prior(X), rng=rng).mean[:3]
    rows = X[rng.integers(len(X), size=n)]
    outcomes = rng.standard_t(true_df, n) < rows @ coefficients
    model = fl.GLM(rows, outcomes, family=fl.families.Robit(df), prior=printed_prior(rows))
    eb = fl.empirical_bayes(model, draws=500, rng=rng)
    print(f"n = {n}: the optimum is {eb.optimum:.3f},", "within {:.4f} to {:.4f}".format(*eb.interval))

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    grid, (signed, counts) = (
        np.linspace(0.35, 0.8, 181),
        np.unique(rows.T * (2 * outcomes - 1), axis=1, return_counts=True),
    )
    left.plot(grid, np.exp(eb.log_marginal(grid)), color="black", label="one joint run")
    for start in (0.4, 0.55):
        eta = fl.sample(model.at(start), draws=500, rng=rng).pooled @ signed
        log_ratios = np.array([np.log(special.stdtr(d, eta) / special.stdtr(start, eta)) @ counts for d in grid])
        curve, weights = (
            special.logsumexp(log_ratios, axis=1),
            special.softmax(log_ratios[abs(grid - eb.optimum).argmin()]),
        )
        label = f"reweighted from df = {start}"
        print(
            f"{label}: peak at {grid[curve.argmax()]:.3f}; {1 / (weights @ weights):.1f} effective draws at the optimum"
        )
        left.plot(grid, np.exp(curve - curve.max()), label=label)
        right.plot(weights, linewidth=0.8, label=label)
    left.set(xlabel="df", ylabel="marginal likelihood over its maximum", ylim=(0, 1.35))
    right.set(xlabel="draw", ylabel="weight at the optimum")
    left.legend(frameon=False, loc="upper right", fontsize=8)
    figure.savefig("finney_5000.png", dpi=80)


table_and_first_figure()
second_figure()
