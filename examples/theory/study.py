"""The simulated models, and the log-log panels on which slopes are fitted."""

import numpy as np
from scipy import special

import fastlap as fl

ROWS = 200
X = np.column_stack([np.ones(ROWS), np.random.default_rng(0).normal(size=(ROWS, 4))])
COEFFICIENTS = np.array([-0.8, 1, -0.5, 0.3, 0.6])
CELLS = (np.arange(8192) + 0.5) / 8192


def logistic(n, rng, scale=2.5):
    """The Laplace approximation and the successes, from n trials spread over the rows of X."""
    y = rng.binomial(n // ROWS, special.expit(X @ COEFFICIENTS))
    return fl.laplace(fl.GLM(X, y, family="binomial", trials=n // ROWS, prior=fl.priors.Normal(scale))), y


def smooth_truth(s0, size=1024):
    """Cosine coefficients on the edge of smoothness s0."""
    j = np.arange(1, size + 1)
    return 0.5 * (-1.0) ** (j // 2) * j ** (-s0 - 0.5)


def density(n, truth, size, prior, rng):
    """The Laplace approximation for `size` cosines. The n observations are drawn as counts in fine cells."""
    counts = rng.multinomial(n, special.softmax(fl.bases.Cosine(len(truth), (0, 1))(CELLS) @ truth))
    return fl.laplace(fl.LogDensity(CELLS, weights=counts, basis=fl.bases.Cosine(size, (0, 1)), prior=prior))


def panel(ax, title, x_label, x, curves):
    """`curves` maps a label to its values, of shape (replicates, len(x)), and the slope that the paper gives it."""
    for label, (values, predicted) in curves.items():
        typical = np.sqrt(np.mean(np.square(values), axis=0))
        slope = np.polyfit(np.log(x), np.log(typical), 1)[0]
        ax.loglog(x, typical, "o-", markersize=4, label=f"{label}: {slope:.2f}")
        print(f"{title:32}{label:34}slope {slope:5.2f}, paper {predicted:5.2f}; {typical[0]:.2g} to {typical[-1]:.2g}")
    if x_label != "n":
        ax.set_xticks(x, [f"{value:.0f}" for value in x])
        ax.set_xticks([], minor=True)
    ax.set(title=title, xlabel=x_label)
    ax.legend(fontsize=8, title="fitted slope", title_fontsize=8)
