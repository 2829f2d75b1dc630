"""Writes api.md from the docstrings: python docs/build_api.py"""

import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastlap as fl
import fastlap.sklearn
from fastlap.densities.results.density import Marginal
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.smooth.peaks import Modes
from fastlap.engine.hyperparameters.result import Sensitivity
from fastlap.engine.model.user_model import UserModel

PAGE = Path(__file__).with_name("api.md")
MODULES = {"Bases": fl.bases, "Priors": fl.priors, "Families": fl.families, "Kernels": fl.kernels, "Theory": fl.theory}
RESULTS = [fl.Posterior, fl.DensityFit, fl.GLMFit, fl.Laplace, fl.Draws, fl.Accuracy, fl.EmpiricalBayes]
RESULTS += [Marginal, Estimate, Modes, Sensitivity]
# The other methods of these are hooks for the algorithms; architecture.md has those.
PARTS = {
    UserModel: ["logp", "grad", "hessian", "at"],
    fl.bases.Basis: [],
    fl.priors.Prior: [],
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


def arguments(function: Any) -> str:
    signature = inspect.signature(function)
    kept = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return str(signature.replace(parameters=kept, return_annotation=signature.empty))


def text(name: str, documented: Any) -> str:
    if not (found := inspect.getdoc(documented)):
        raise ValueError(f"{name} has no docstring.")
    return found


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """Less those that an earlier class in the reference already shows."""
    chosen = next((names for base, names in PARTS.items() if issubclass(kind, base)), None)
    owners = [base for base in kind.__mro__ if base.__module__.startswith("fastlap")]
    shown = {base for result in RESULTS[: RESULTS.index(kind) if kind in RESULTS else 0] for base in result.__mro__}
    own = {name for base in owners if base not in shown for name in vars(base)}
    for name in sorted(own) if chosen is None else chosen:
        member = inspect.getattr_static(kind, name)
        wanted = inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
        if wanted and (name == "__call__" or not name.startswith("_")):
            yield name, member


def page() -> str:
    lines = ["# API reference", "`python docs/build_api.py` builds this page from the docstrings."]
    for title, entries in sections().items():
        lines.append(f"## {title}")
        for name, entry in entries.items():
            built = title != "Results" and not inspect.isabstract(entry)
            lines += [f"### {name}", *[f"`{name}{arguments(entry)}`"] * built, text(name, entry)]
            for label, member in members(entry) if inspect.isclass(entry) else ():
                call = arguments(member) if inspect.isfunction(member) else ""
                lines.append(f"**`.{label}{call}`**: {text(f'{name}.{label}', member)}")
    return "\n\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
