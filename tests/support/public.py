"""The public names, their members, and the sections of their docstrings."""

import functools
import inspect
import re
from collections.abc import Iterator
from typing import Any

import fastlap as fl
import fastlap.sklearn
from fastlap.densities.results.density import Marginal
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.engine.hyperparameters.sensitivity import Sensitivity
from fastlap.engine.model.user_model import UserModel
from fastlap.regression.results.loo import Loo

MODULES = {"Bases": fl.bases, "Priors": fl.priors, "Families": fl.families, "Kernels": fl.kernels, "Theory": fl.theory}
RESULTS = [fl.Posterior, fl.DensityFit, fl.GLMFit, fl.MixedFit, fl.Laplace, fl.Draws, fl.Accuracy, fl.EmpiricalBayes]
RESULTS += [Marginal, Estimate, Modes, Sensitivity, Loo]
MODEL_MEMBERS = ["names", "dim", "logp", "grad", "hessian", "at"]
# A class shows the members of its first base here. The others are hooks for the algorithms; architecture.md has those.
PARTS = {
    fl.Custom: [*MODEL_MEMBERS, "compiled"],
    UserModel: MODEL_MEMBERS,
    fl.bases.Basis: [],
    fl.priors.Prior: [],
    fl.families.Robit: ["df"],
    fl.families.Family: [],
    fl.Hyper: [],
    fl.InferenceError: [],
}


def sections() -> dict[str, dict[str, Any]]:
    top = {f"fl.{name}": getattr(fl, name) for name in fl.__all__}
    found = {
        "Functions": {name: one for name, one in top.items() if inspect.isfunction(one)},
        "Models": {name: one for name, one in top.items() if inspect.isclass(one) and one not in RESULTS},
        "Results": {one.__name__: one for one in RESULTS},
    }
    for title, module in (MODULES | {"scikit-learn": fastlap.sklearn}).items():
        prefix = module.__name__.replace("fastlap", "fastlap" if module is fastlap.sklearn else "fl")
        found[title] = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    return found


def docstring_sections(documented: Any) -> dict[str, str]:
    """A numpydoc docstring by heading. What comes before the first is under the empty one."""
    summary, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(documented) or "", flags=re.MULTILINE)
    return {"": summary.strip()} | {title: body.strip() for title, body in zip(rest[::2], rest[1::2], strict=True)}


def fields(body: str) -> list[tuple[str, str]]:
    """The first line of each entry in a section such as Parameters, and the indented text below it."""
    entries = (entry.partition("\n") for entry in re.split(r"\n+(?=\S)", body))
    return [(head, " ".join(description.split())) for head, _, description in entries]


def members(kind: Any) -> Iterator[tuple[str, Any]]:
    """The public methods and properties of a class, less those that an earlier class in the reference shows."""
    if not inspect.isclass(kind):
        return
    chosen = next((names for base, names in PARTS.items() if issubclass(kind, base)), None)
    owners = [base for base in kind.__mro__ if base.__module__.startswith("fastlap")]
    shown = {base for result in RESULTS[: RESULTS.index(kind) if kind in RESULTS else 0] for base in result.__mro__}
    own = {name for base in owners if base not in shown for name in vars(base)}
    for name in sorted(own) if chosen is None else chosen:
        member = inspect.getattr_static(kind, name)
        wanted = inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
        if wanted and (name == "__call__" or not name.startswith("_")):
            yield name, member


def is_called_by_users(title: str, entry: Any) -> bool:
    """Results, the records that the theory returns and abstract classes are built by fastlap alone."""
    is_record = inspect.isclass(entry) and title in ("Results", "Theory")
    return not (is_record or inspect.isabstract(entry))
