"""Finds the coefficients that each name in prior={name: prior} stands for."""

import difflib
import re
import reprlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from fastlap.priors import Prior
from fastlap.priors.by_name import Named
from fastlap.regression.data.reading import RegressionData

GivenPrior: TypeAlias = Prior | Mapping[str, Prior] | None
NEAR_NAMES = 3  # offered for one that is unknown


def named_priors(priors: Mapping[Any, Prior], data: RegressionData) -> list[Named]:
    """A name is that of a coefficient or of a formula's term. A term's prior skips coefficients with their own."""
    coefficients = {name: [position] for position, name in enumerate(data.coefficient_names)}
    known = data.predictors.terms | coefficients
    chosen: dict[str, Prior] = {}
    for key, prior in priors.items():
        name = str(key) if str(key) in known else _respelt(str(key), known)
        if not isinstance(prior, Prior):
            raise TypeError(f"prior[{key!r}] must be a prior such as fl.priors.Normal(2.5), not {reprlib.repr(prior)}.")
        if name in chosen:
            raise ValueError(f"prior has two entries for {name!r}. Remove one.")
        chosen[name] = prior
    own = {coefficients[name][0] for name in chosen if name in coefficients}
    named = []
    for name, prior in chosen.items():
        positions = known[name] if name in coefficients else [j for j in known[name] if j not in own]
        if not positions:
            raise ValueError(f"prior names the term {name!r}, which has no coefficient left for it. Remove that entry.")
        named.append(Named(name, np.array(positions, np.intp), prior))
    return named


def _respelt(name: str, known: Mapping[str, Any]) -> str:
    """The known name that a formula would read as the same, as it does I(x^2) and I(x ** 2), or a:b and b:a."""
    same = [other for other in known if _canonical(other) == _canonical(name)]
    if len(same) == 1:
        return same[0]
    by_lower_case = {other.lower(): other for other in known}
    near = [other for other in known if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", other)]
    near += [by_lower_case[other] for other in difflib.get_close_matches(name.lower(), by_lower_case, NEAR_NAMES)]
    if near:
        remedy = f"Did you mean {' or '.join(map(repr, list(dict.fromkeys(near))[:NEAR_NAMES]))}?"
    else:
        remedy = f"Those are {reprlib.repr(list(known))}. The family's own parameters are set in the family."
    raise ValueError(f"prior names {name!r}, which is no coefficient or term of the model. {remedy}")


def _canonical(name: str) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", name).replace("^", "**").replace('"', "'").split(":"))
