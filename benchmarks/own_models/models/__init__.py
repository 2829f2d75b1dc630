"""Posteriors, nearly all on seeded simulated data, each written as a user would write it, with no gradient.

Each module defines `logp`, `x0`, `args` and `bounds`, so that the model is

    fl.Custom(module.logp, module.x0, args=module.args, bounds=module.bounds)
"""

import importlib

NAMES = [
    "robust_regression",
    "line_fit",
    "logistic",
    "negative_binomial",
    "dose_response",
    "weibull_survival",
    "ordinal",
    "mixture",
    "garch",
    "hidden_markov",
    "gaussian_process",
    "epidemic",
    "hierarchy",
    "spatial",
]
# Hierarchies in the form that comes first to mind. Each has a non-centred Stan program too.
CENTRED = ["schools", "counties", "plates", "growth", "item_response", "volatility"]


def load(name):
    """The module of one model. Importing it simulates the data."""
    return importlib.import_module(f"{__name__}.{name}")
