"""Saved densities: round trips, the format's own mathematics, files from the first release, and damaged fields."""

import copy
import functools
import json
import math
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, special

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre, Tensor
from fastlap.priors import Normal, Roughness, Sobolev, Truncation
from support.archives import MANIFEST, members_of, write_tree
from support.densities import heaped

SAVED = Path(__file__).with_name("saved")
UNIT = (0, 1)
EXAMPLES = 40  # mutations of each file


def draw(method, *arguments, seed=0):
    return getattr(np.random.default_rng(seed), method)(*arguments)


NORMAL, BETA, ANGLES = draw("normal", 0, 1, 400), draw("beta", 2, 3, 400), draw("vonmises", 1, 2, 400)
OTHER, WEIGHTS = draw("normal", 0, 1, 400, seed=1), draw("gamma", 3, 1, 400, seed=2)
CLAIMS = np.exp(NORMAL) * (OTHER > -0.5)
SQUARE = np.column_stack([BETA, draw("beta", 3, 2, 400, seed=3)])
SURVEY = {"weights": WEIGHTS, "weight_kind": "sampling"}
CLEAR = draw("beta", 2, 2, 100_000)  # so many that the posterior is all but normal

# Each has its data, its options, and words that its manifest must hold, which show that it is the kind that it claims.
CASES = {
    "linear warp": (pd.Series(NORMAL, name="height"), {}, ['"tailed"', '"linear"', '"bspline"', "height"]),
    "asinh warp": (draw("standard_cauchy", 400), {}, ['"asinh"']),
    "one heavy tail": (draw("pareto", 0.7, 400), {}, ['"tailed"']),
    "pole": (draw("gamma", 0.3, 1, 400), {"bounds": (0, None)}, ['"log_distance"']),
    "pole above": (-draw("gamma", 0.3, 1, 400), {"bounds": (None, 0)}, ['"log_distance"']),
    "two poles": (draw("beta", 0.4, 0.4, 400), {"bounds": UNIT}, ['"log_distance"']),
    "clusters": (np.append(NORMAL, 1000 + OTHER), {}, ['"joined"']),
    "period": (ANGLES, {"period": 2 * np.pi}, ['"periodic"', '"periodic_bspline"']),
    "narrow arc": (NORMAL / 50 % 24, {"period": 24}, ['"magnified_periodic"']),
    "rounded": (np.round(50 + 5 * NORMAL), {"resolution": 1}, ['"gauss_panels"']),
    "rounded angles": (np.round(ANGLES * 12 / np.pi) % 24, {"period": 24, "resolution": 1}, ['"periodic_bspline"']),
    "heaped": (heaped(draw("gamma", 9, 4.5, 3000), [1, 5], [0.6, 0.4], np.random.default_rng(1)), {}, ['"smooth"']),
    "constant within bounds": (np.full(30, 0.3), {"bounds": UNIT, "resolution": None}, []),
    "huge units": (1e200 * NORMAL, {}, ['"tailed"']),
    "tiny units": (1e-200 * NORMAL, {}, ['"tailed"']),
    "counted": (NORMAL, {"weights": np.arange(400) % 3}, ['"counts"']),
    "survey": (NORMAL, SURVEY, ['"sampling"']),
    "Cosine": (BETA, {"basis": Cosine(8, UNIT)}, ['"cosine"', '"midpoint"']),
    "rounded Cosine": (BETA.round(1), {"basis": Cosine(4, UNIT), "resolution": 0.1}, ['"cosine"', '"gauss_panels"']),
    "Fourier": (ANGLES, {"basis": Fourier(5, (-np.pi, np.pi)), "period": 2 * np.pi}, ['"fourier"', '"periodic"']),
    "Legendre": (BETA, {"basis": Legendre(9, UNIT), "prior": Truncation(4)}, ['"legendre","size":4']),
    "BSpline": (BETA, {"basis": BSpline(9, UNIT), "prior": Roughness(2, 1)}, ['"uniform_bspline"']),
    "histogram": (BETA, {"basis": BSpline(6, UNIT, degree=0), "prior": Normal(3)}, ['"degree":0']),
    "Hyper": (
        BETA,
        {"basis": Cosine(4, UNIT), "prior": Sobolev(2, fl.Hyper(0.1, 100)), "method": "auto"},
        ["The curve is the mode under"],
    ),
    "skew_laplace": (CLEAR, {"basis": Cosine(3, UNIT), "prior": Normal(5), "method": "auto"}, ['"skewed_gaussian"']),
    "checked_laplace": (
        CLEAR.round(1),
        {"basis": Cosine(3, UNIT), "prior": Normal(5), "resolution": 0.1, "method": "auto"},
        ['"checked_laplace"'],
    ),
    "importance": (NORMAL, {"method": "auto"}, ['"weighted_draws"', '"curve/log_normalisers"']),
    "mcmc": (BETA, {"basis": Legendre(3, UNIT), "method": "mcmc"}, ['"chains"']),
    "two columns": (pd.DataFrame({"a": NORMAL, 7: BETA}), {}, ['"product"', '"combinations"', '"tensor"']),
    "principal axes": (np.column_stack([NORMAL, NORMAL + OTHER / 9]), {}, ['"rotated_product"']),
    "three columns": (
        pd.DataFrame({("x", 1): np.exp(NORMAL), ("x", 2): NORMAL + OTHER / 9, ("t", 0): ANGLES}),
        {"bounds": [(0, None), None, None], "period": [None, None, 2 * np.pi]},
        ['"rotated_product"', '"identity"', '"log_distance"', '"fourier"', '"tuple"'],
    ),
    "Tensor": (SQUARE, {"basis": Tensor(BSpline(5, UNIT), Cosine(2, UNIT)), "method": "auto"}, ['"uniform_bspline"']),
    "mixed": (CLAIMS, {"method": "auto"}, ['"mixed"']),
    "mixed survey": (CLAIMS, SURVEY, ['"mixed"', '"share_slopes":{']),
    "mixed angles": (np.where(OTHER > 1, 0.5, ANGLES), {"period": 2 * np.pi}, ['"mixed"', '"periodic":true']),
    "counts": (pd.Series(draw("poisson", 3, 400), name="visits"), {}, ['"discrete"', "visits"]),
    "prices": (draw("choice", [0.99, 4.5, 19.95], 400), SURVEY, ['"discrete"', '"sampling"']),
    "weekdays": (draw("integers", 0, 7, 400), {"period": 7}, ['"discrete"', '"periodic":true']),
    "one value": (np.ones(20), {"resolution": "discrete"}, ['"discrete"']),
}


@functools.cache
def fitted(case):
    x, options, _ = CASES[case]
    return fl.density(x, **{"method": "laplace", "rng": 0, "progress": False} | options)


def some_rows(case):
    return np.asarray(CASES[case][0], float)[:7]


def round_trip(fit, folder):
    fit.save(folder / "fit.fastlap")
    return fl.load(folder / "fit.fastlap")


def fields_of(fit, folder):
    """The tree of a saved file, read with the standard library and NumPy alone."""
    fit.save(path := folder / "fields.fastlap")
    with np.load(path) as members:

        def decode(value):
            if "$array" in value:
                return members[value["$array"]]
            return float(value["$float"]) if "$float" in value else value

        return json.loads(members[MANIFEST], object_hook=decode)


def drawn(fit):
    ax = fit.plot(Figure().subplots())
    paths = [path.vertices for collection in ax.collections for path in collection.get_paths()]
    return ax.get_xlabel(), ax.get_legend_handles_labels()[1], [line.get_xydata() for line in ax.lines], paths


def of_column(fit, x):
    modes = fit.modes()
    return {
        "values": (fit.bounds, fit.pdf(x), fit.logpdf(x), fit.pmf(x), fit.cdf(x), fit.ppf([0, 0.3, 1]), fit.rvs(5, 0)),
        "bands": (fit.band(x), fit.band(x, 0.8, simultaneous=True)),
        "questions": (fit.quantile([0.1, 0.9]), fit.probability(high=x), fit.moments(), fit.entropy()),
        "functions": (fit.expectation(np.tanh), fit.estimate(lambda f: f.pdf(x[0]))),
        "modes": (modes.count, modes.probabilities, modes.places, modes.support),
        "plot": drawn(fit),
    }


def of_columns(fit, x):
    last = fit.marginal(-1)
    found = {
        "values": (fit.bounds, fit.pdf(x), fit.pmf(x), fit.rvs(5, 0), fit.band(x)),
        "marginal": (repr(last), last.cdf(x[:, -1]), last.ppf(0.3)),
        "plot": drawn(fit),
    }
    if fit.d == 2:  # three take the same steps, and several seconds
        found["questions"] = (fit.band(x, simultaneous=True), fit.moments(), fit.entropy(), last.quantile(0.3))
    if len(fit.names) < 20:
        found["more questions"] = (fit.probability(high=x), fit.modes().places, fit.expectation(np.tanh))
    return found


def answers(fit, x):
    exported = fit.to_arviz(x, np.ones(len(x)))
    return (of_column if fit.d == 1 else of_columns)(fit, x) | {
        "printout": (
            str(fit),
            fit._repr_html_(),
            fit.method,
            fit.check,
            fit.diagnostics,
            fit.names,
            fit.n,
            fit.atoms(),
        ),
        "posterior": (fit.mode, fit.mean, fit.sd, fit.cov, fit.interval(), fit.log_evidence, fit.sample(3, 0)),
        "tables": (fit.to_frame(0.9).to_dict("split"), fit.named_draws(3, 0)),
        "kde": (fit(x.T), fit.resample(3, 0)),
        "arviz": exported["log_likelihood"]["x"].to_numpy(),
    }


def assert_same(found, expected, rtol=0.0, place=""):
    if isinstance(expected, dict):
        assert list(found) == list(expected), place
        for key in expected:
            assert_same(found[key], expected[key], rtol, f"{place} {key}")
    elif isinstance(expected, tuple | list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, rtol, f"{place} {index}")
    elif expected is None or isinstance(expected, str):
        assert found == expected, place
    else:
        assert_allclose(found, expected, rtol=rtol, err_msg=place)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_density_answers_as_the_fit_does(case, tmp_path):
    fit, x = fitted(case), some_rows(case)
    loaded = round_trip(fit, tmp_path)
    manifest = members_of(tmp_path / "fit.fastlap")[MANIFEST].decode()
    assert [word for word in CASES[case][2] if word not in manifest] == []
    assert type(loaded) is type(fit)
    # A skew correction is saved as cumulants and not as the nodes that give them, so its sums round differently.
    assert_same(answers(loaded, x), answers(fit, x), rtol=1e-9 if fit.method == "skew_laplace" else 0)
    loaded.save(tmp_path / "again.fastlap")
    assert (tmp_path / "again.fastlap").read_bytes() == (tmp_path / "fit.fastlap").read_bytes()
    assert str(pickle.loads(pickle.dumps(loaded))) == str(fit)


@pytest.mark.parametrize(
    ("case", "shapes"),
    [
        ("Cosine", {"cosine": (8,)}),
        ("Hyper", {"cosine": (4,), "prior_w": ()}),
        ("Tensor", {"product": (15,)}),
        ("weekdays", {f"P({day})": () for day in range(7)}),
    ],
)
def test_the_coordinates_come_as_a_frame_and_as_named_draws(case, shapes):
    fit = fitted(case)
    frame, draws = fit.to_frame(), fit.named_draws(4000, rng=0)
    assert list(frame.index) == fit.names
    assert {name: values.shape[1:] for name, values in draws.items()} == shapes
    assert np.all(np.abs(np.column_stack(list(draws.values())).mean(axis=0) - frame["mean"]) < 0.1 * frame["sd"])


def test_the_frame_of_discrete_data_agrees_with_its_atoms_and_a_mixed_one_has_the_curve():
    counts = fitted("counts")
    for value, (_, low, high) in counts.atoms().items():
        assert_allclose(counts.to_frame().loc[f"P({value:g})", ["low", "high"]], [low, high], rtol=0.02)
    assert list(fitted("mixed").named_draws(2)) == ["spline"]


def test_only_the_model_is_missing_after_loading(tmp_path):
    with pytest.raises((ValueError, AttributeError), match="load"):
        _ = round_trip(fitted("Cosine"), tmp_path).model
    discrete = round_trip(fitted("counts"), tmp_path)
    assert discrete.model is discrete.laplace is discrete.draws is None


@pytest.mark.parametrize("case", ["two columns", "three columns"])
def test_a_loaded_density_matches_a_frame_by_its_labels(case, tmp_path):
    frame, loaded = CASES[case][0][:5], round_trip(fitted(case), tmp_path)
    assert_array_equal(loaded.pdf(frame.iloc[:, ::-1]), fitted(case).pdf(frame.to_numpy()))
    assert loaded.marginal(frame.columns[1]).ppf(0.5) == fitted(case).marginal(1).ppf(0.5)


@pytest.mark.parametrize("labels", [pd.to_datetime(["2020", "2021"]), pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])])
def test_a_loaded_density_knows_its_columns_by_labels_of_any_usual_type(labels, rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(200, 2)) * [1, 9], columns=labels)
    fit = fl.density(frame, method="laplace")
    fit.save(tmp_path / "fit")
    loaded = fl.load(tmp_path / "fit")
    assert loaded.marginal(labels[1]).ppf(0.9) == fit.marginal(1).ppf(0.9)
    assert np.array_equal(loaded.pdf(frame.iloc[:5, ::-1]), fit.pdf(frame[:5]))


def test_a_label_that_a_file_cannot_hold_is_refused(rng, tmp_path):
    with pytest.raises(ValueError, match="columns of x cannot be saved: a file cannot hold frozenset"):
        fl.density(pd.Series(rng.normal(size=99), name=frozenset("a")), method="laplace").save(tmp_path / "fit")


class Reversed(Cosine):
    def at(self, u):
        return super().at(1 - u)


@pytest.mark.parametrize(
    ("x", "basis", "name"),
    [
        (BETA, Dictionary(np.square, UNIT), r"Dictionary\(square"),
        (np.where(OTHER > 1, 0, BETA), Dictionary(np.square, UNIT), r"Dictionary\(square"),
        (SQUARE, Dictionary(np.sin, [UNIT, UNIT]), r"Dictionary\(sin"),
        (SQUARE, Tensor(Cosine(2, UNIT), Dictionary(np.square, UNIT)), r"Dictionary\(square"),
        (BETA, Reversed(2, UNIT), "Reversed, a subclass of Basis"),
    ],
)
def test_a_basis_of_the_users_functions_is_refused_before_any_file_is_touched(x, basis, name, tmp_path):
    fit, path = fl.density(x, basis=basis, prior=Normal(3), method="laplace"), tmp_path / "fit.fastlap"
    path.write_text("earlier")
    for target in (path, tmp_path / "no such folder" / "fit.fastlap"):
        with pytest.raises(ValueError, match=f"cannot be saved.*{name}.*pickle it"):
            fit.save(target)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("kind", ["smooth", "mixed", "discrete", "joint"])
def test_a_file_does_not_grow_with_the_rows_and_holds_only_the_extreme_ones(kind, tmp_path, rng):
    sizes = []
    for rows in (3000, 300_000):
        x = rng.normal(size=(rows, 2) if kind == "joint" else rows)
        x = {"mixed": np.maximum(x, -1), "discrete": np.sign(x)}.get(kind, x)
        fl.density(x, method="laplace", rng=0).save(path := tmp_path / "fit.fastlap")
        sizes.append(path.stat().st_size)
    assert sizes[1] < min(2 * sizes[0], 300_000)
    numbers = [leaf for _, leaf in leaves(fields_of(fl.load(path), tmp_path)) if isinstance(leaf, float | np.ndarray)]
    kept = np.intersect1d(np.concatenate([np.ravel(number) for number in numbers]), x)
    assert set(kept) <= {*x.min(axis=0, keepdims=True).flat, *x.max(axis=0, keepdims=True).flat, x[x != -1].min()}


# What follows is written from docs/reference/file_format.md alone, and uses nothing of fastlap.


def warped(warp, x):
    match warp["kind"]:
        case "identity":
            return x
        case "linear":
            return (x - warp["centre"]) / warp["scale"]
        case "asinh":
            return np.arcsinh((x - warp["centre"]) / warp["scale"])
    t = np.log(x - warp["low"] + warp["margins"][0]) if math.isfinite(warp["low"]) else 0
    return t - np.log(warp["high"] - x + warp["margins"][1]) if math.isfinite(warp["high"]) else t


def mapped(axis, x):
    if axis["kind"] == "joined":
        lengths, pieces = axis["lengths"] / axis["lengths"].sum(), axis["pieces"]
        parts = [mapped(piece, np.clip(x, piece["low"], piece["high"])) for piece in pieces]
        return lengths @ parts
    low, high = axis["low"], axis["high"]
    if axis["kind"] == "tailed":
        (a, b), (below, above) = warped(axis["warp"], axis["core"]), axis["tail_widths"]
        t = warped(axis["warp"], np.append([low, high], x))
        s = (
            np.clip(t, a, b)
            + below * np.tanh(np.minimum(t - a, 0) / below)
            + above * np.tanh(np.maximum(t - b, 0) / above)
        )
        return (s[2:] - s[0]) / (s[1] - s[0])
    if axis["kind"] == "magnified_periodic":
        g = np.arctan(np.tan(np.pi * (np.append(low, x) - axis["centre"]) / (high - low)) / axis["scale"]) / np.pi
        return (g[1:] - g[0]) % 1
    return (x - low) / (high - low) % 1 if axis["kind"] == "periodic" else (x - low) / (high - low)


def unit_points(space, x):
    if "columns" not in space:
        return mapped(space, x[:, 0])[:, None]
    if space["kind"] == "product":
        return np.column_stack(list(map(mapped, space["columns"], x.T)))
    return np.column_stack(list(map(mapped, space["axes"], space["mixing"] @ list(map(warped, space["warps"], x.T)))))


def functions(basis, u):
    kind, j, v = basis["kind"], np.arange(1, basis.get("size", 0) + 1), u[:, :1]
    match kind:
        case "combinations":
            return functions(basis["of"], u) @ basis["matrix"]
        case "cosine":
            return np.sqrt(2) * np.cos(np.pi * j * v)
        case "fourier":
            return np.sqrt(2) * np.where(j % 2, np.cos(np.pi * (j + 1) * v), np.sin(np.pi * j * v))
        case "legendre":
            return np.sqrt(2 * j + 1) * special.eval_legendre(j, 2 * v - 1)
        case "tensor":
            products, splines = np.ones((len(u), 1)), ["bspline" in factor["kind"] for factor in basis["factors"]]
            for factor, is_spline, column in zip(basis["factors"], splines, u.T, strict=True):
                table = functions(factor, column[:, None])
                table = table if is_spline else np.insert(table, 0, 1, axis=1)
                products = np.einsum("ij,ik->ijk", products, table).reshape(len(u), -1)
            return products if any(splines) else products[:, 1:]
    degree, knots = basis["degree"], basis.get("knots")
    if kind == "uniform_bspline":
        knots = np.arange(-degree, basis["size"] + 1) / (basis["size"] - degree)
    if kind == "periodic_bspline":
        knots = np.concatenate([knots[-4:-1] - 1, knots, knots[1:4] + 1])
    table = interpolate.BSpline.design_matrix(v[:, 0], knots, degree).toarray()
    if kind == "periodic_bspline":
        table[:, :3] += table[:, -3:]
        return table[:, :-3]
    return table


def nodes_and_weights(rule):
    if rule["kind"] == "midpoint":
        return (np.arange(rule["nodes"])[:, None] + 0.5) / rule["nodes"], 1 / rule["nodes"]
    if rule["kind"] == "grid":
        nodes, weights = (np.meshgrid(*(axis[name] for axis in rule["axes"])) for name in ("nodes", "weights"))
        return np.column_stack([one.ravel() for one in nodes]), np.prod(weights, axis=0).ravel()
    (roots, masses), widths = special.roots_legendre(rule["nodes_per_panel"]), np.diff(rule["breaks"])[:, None]
    return (rule["breaks"][:-1, None] + widths * (roots + 1) / 2).reshape(-1, 1), (widths * masses / 2).ravel()


@pytest.mark.parametrize("case", [case for case in CASES if '"discrete"' not in CASES[case][2]])
def test_the_documented_fields_alone_give_the_density(case, tmp_path):
    fit = fitted(case)
    fields = fields_of(fit, tmp_path)
    curve, x = fields["curve"], fit.rvs(40, rng=0).reshape(40, -1)
    x = x[fit.pmf(x if fit.d > 1 else x[:, 0]) == 0]
    to_bounds = np.abs(x[..., None] - np.reshape(fit.bounds, (-1, 2))).min(axis=2)
    steps = np.minimum(1e-8 * np.ptp(x, axis=0), 1e-3 * to_bounds)
    columns = [np.eye(fit.d)[j] * steps for j in range(fit.d)]
    slopes = [(unit_points(curve["map"], x + h) - unit_points(curve["map"], x - h)) / 2 for h in columns]
    log_jacobians = np.linalg.slogdet(np.moveaxis(slopes, 0, 1))[1] - np.log(steps).sum(axis=1)
    nodes, weights = nodes_and_weights(curve["rule"])
    log_partition = special.logsumexp(functions(curve["basis"], nodes) @ curve["coefficients"], b=weights)
    log_share = math.log(fields["atoms"]["weights"][-1] / fields["atoms"]["weights"].sum()) if "atoms" in fields else 0
    of_u = functions(curve["basis"], unit_points(curve["map"], x)) @ curve["coefficients"] - log_partition
    assert_allclose(fit.logpdf(x if fit.d > 1 else x[:, 0]), of_u + log_jacobians + log_share, rtol=0, atol=1e-4)


def lasting_answers(fit, x):
    """What no release may change, and intervals from draws, which another random stream would move a little."""
    column = fit if fit.d == 1 else fit.marginal("waiting")
    exact = {"n": fit.n, "bounds": fit.bounds, "pdf": fit.pdf(x), "pmf": fit.pmf(x), "mode": fit.mode[:5]}
    integrated = {"ppf": column.ppf([0.05, 0.5, 0.95]), "entropy": fit.entropy().value}
    integrated |= {name: estimate.value for name, estimate in fit.moments().items()}
    intervals = {"log band": np.log(fit.band(x)), "log simultaneous band": np.log(fit.band(x, simultaneous=True))}
    intervals |= {"mean": fit.moments()["mean"][1:], "coordinates": fit.interval()[1:4].T}
    intervals |= {f"atom {value}": estimate[1:] for value, estimate in list(fit.atoms().items())[:3]}
    return {"exact": exact, "integrated": integrated, "intervals": intervals}


@pytest.mark.parametrize("name", ["spline", "mixed", "discrete", "joint"])
def test_files_of_the_first_format_still_give_their_answers(name):
    """Never write these files again. A release that cannot pass this would misread its users' files."""
    expected, fit = json.loads((SAVED / f"v1_{name}.json").read_text()), fl.load(SAVED / f"v1_{name}.fastlap")
    found = lasting_answers(fit, expected["x"])
    assert [fit.method, fit.names[:3]] == [expected["method"], expected["names"]]
    assert all(text in str(fit) for text in expected["printed"])
    for group, rtol in (("exact", 1e-9), ("integrated", 1e-3)):
        for key, value in expected[group].items():
            assert_allclose(found[group][key], np.array(value, float), rtol=rtol, err_msg=key)
    for key, (low, high) in expected["intervals"].items():
        # With twelve other seeds, no end moved by more than a tenth of its interval's width.
        assert np.all(np.abs(np.subtract(found["intervals"][key], [low, high])) <= 0.15 * np.subtract(high, low)), key


def leaves(tree, path=()):
    """Each field with its path, groups and lists too."""
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from leaves(child, (*path, key))


HEADER = ("format_version", "fastlap_version", "kind")
MISSING = object()
NUMBERS = [0, -1, 1, 2, 3, 7, 4096, 2**31, 2**70, 0.0, -0.5, 5e-324, 1e-300, 1e-9, 1e9, 1e99, 1e308, -1e308]
NUMBERS += [math.inf, -math.inf, math.nan]
WRONG_TYPES = [MISSING, None, True, "text", 3, 0.5, [], [1], [{}], {}, np.zeros(2), np.arange(3)]
WORDS = "smooth mixed discrete linear periodic magnified_periodic tailed joined product rotated_product identity asinh"
WORDS += " log_distance cosine fourier legendre uniform_bspline bspline periodic_bspline tensor combinations midpoint"
WORDS += " gauss_panels grid counts sampling"


@st.composite
def mutations(draw, value):
    """Mostly of the right type, so as to get past the first checks."""
    if draw(st.integers(0, 5)) == 0 or value is None or isinstance(value, dict):
        return draw(st.sampled_from(WRONG_TYPES))
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return draw(st.sampled_from(WORDS.split()))
    if isinstance(value, list):
        return draw(st.sampled_from([value[1:], value[::-1], value * 2, value * 300]))
    number = draw(st.sampled_from(NUMBERS))
    with np.errstate(all="ignore"):
        if not isinstance(value, np.ndarray):
            return draw(st.sampled_from([number, -value, value + 1, 2 * value, value * number]))
        if not value.size:
            return np.ones(2)
        spoilt = value.astype(float)
        spoilt.flat[draw(st.integers(0, value.size - 1))] = number
        reshaped = [value[1:], value[:1], value[:0], value[None], value.T, np.repeat(value, 2, axis=0), value[::-1]]
        return draw(st.sampled_from([spoilt, value * float(number), value + float(number), -1.0 * value, *reshaped]))


def put(fields, path, value):
    parent = functools.reduce(lambda tree, key: tree[key], path[:-1], fields)
    if value is MISSING:
        del parent[path[-1]]
    else:
        parent[path[-1]] = copy.deepcopy(value)


def load_fields(fields, path):
    """With valid checksums and JSON, and without the reading back by which `save` would refuse them."""
    write_tree(path, fields)
    return fl.load(path)


def ask_everything(fit, x):
    first = x if x.ndim == 1 else x[:, 0]
    column = [lambda f: f.cdf(first), lambda f: f.ppf(0.3)]
    calls = [str, lambda f: f.pdf(x), lambda f: f.rvs(3, 0), lambda f: f.band(x), lambda f: f.sample(2, 0)]
    if fit.d > 1:
        return [*calls, *(lambda f, call=call: call(f.marginal(0)) for call in column)]
    calls += [lambda f: f.band(x, simultaneous=True), lambda f: f.quantile(0.3), lambda f: f.probability(high=x)]
    return [*calls, *column, lambda f: f.moments(), lambda f: f.entropy(), lambda f: f.atoms(), lambda f: f.pmf(x)]


def is_clear(error):
    """Raised on purpose by fastlap, and not by NumPy or by an accident of indexing."""
    frame = error.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    source = Path(frame.tb_frame.f_code.co_filename)
    return "fastlap" in source.parts and str(error).endswith(".") and len(str(error).split(". ")) > 1


MUTATED = ["asinh warp", "two poles", "clusters", "narrow arc", "Cosine", "BSpline", "principal axes", "Tensor"]
MUTATED += ["mixed survey", "counts", "weekdays", "mcmc", "skew_laplace"]


@pytest.mark.parametrize("case", MUTATED)
def test_a_mutated_field_gives_a_clear_error_or_a_result_that_works(case, tmp_path):
    valid, x, outcomes = fields_of(fitted(case), tmp_path), some_rows(case), set()
    places = [(path, value) for path, value in leaves(valid) if path[0] not in HEADER]

    @settings(
        max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.data())
    def check(data):
        fields, (path, value) = copy.deepcopy(valid), data.draw(st.sampled_from(places))
        put(fields, path, data.draw(mutations(value)))
        try:
            fit = load_fields(fields, tmp_path / "mutated.fastlap")
        except ValueError as error:
            message = str(error)
        else:
            message = None
        outcomes.add("loaded" if message is None else "refused")
        if message is not None:
            assert "mutated.fastlap' is damaged: the field " in message
            return
        for call in ask_everything(fit, x):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", RuntimeWarning)  # absurd numbers may overflow
                    call(fit)
            except (ValueError, fl.InferenceError) as error:
                if not is_clear(error):
                    raise

    check()
    assert outcomes == {"loaded", "refused"}


@pytest.mark.parametrize(
    ("case", "path", "change", "message"),
    [
        ("linear warp", "curve.basis.knots", lambda knots: knots[::-1], "knots must ascend"),
        ("linear warp", "curve.basis.knots", lambda knots: np.delete(knots, 5), "does not fit|must have shape"),
        ("linear warp", "curve.basis.knots", lambda knots: knots / 2, "must run from 0 to 1"),
        ("linear warp", "curve.map.warp.scale", lambda scale: -scale, "scale must be above zero"),
        ("linear warp", "curve.map.core", lambda core: core[::-1], "core must ascend"),
        ("linear warp", "curve.coefficients", lambda v: v * np.nan, "only finite"),
        ("linear warp", "curve.rule.breaks", lambda breaks: breaks[1:], "must ascend from 0 to 1"),
        ("linear warp", "labels", lambda labels: labels * 2, "no entries or 1"),
        ("Cosine", "curve.basis.size", lambda _: 10**9, "size must be from 1 to 4096"),
        ("Cosine", "curve.rule.nodes", lambda _: 2**40, "nodes must be from"),
        ("Cosine", "curve.rule.nodes", lambda nodes: nodes + 1, "power of two"),
        ("clusters", "curve.map.pieces", lambda pieces: pieces[::-1], "start where the one before ends"),
        ("principal axes", "curve.map.mixing", np.zeros_like, "mixing must have an inverse"),
        ("principal axes", "curve.basis.matrix", lambda matrix: matrix[1:], "matrix must have shape"),
        ("principal axes", "curve.rule.kind", lambda _: "midpoint", "must be one of grid"),
        ("mixed survey", "atoms.weights", lambda weights: weights[1:], "weights must have shape"),
        ("mixed survey", "share_slopes", lambda slopes: slopes[1:], "share_slopes must have shape"),
        ("counts", "atoms.values", lambda values: values[::-1], "values must ascend"),
        ("counts", "atoms.weights", lambda weights: -weights, "weights must be positive"),
        ("counts", "prior.values", lambda values: values + 0.5, "must include those of the atoms|must lie within"),
        ("counts", "sample", lambda _: MISSING, "sample is missing"),
    ],
)
def test_an_error_names_the_damaged_field(case, path, change, message, tmp_path):
    fields = fields_of(fitted(case), tmp_path)
    put(fields, path.split("."), change(functools.reduce(dict.get, path.split("."), fields)))
    with pytest.raises(ValueError, match=message):
        load_fields(fields, tmp_path / "damaged.fastlap")


def test_a_density_that_no_node_resolves_still_has_moments(tmp_path):
    fields = fields_of(fitted("linear warp"), tmp_path)
    fields["curve"]["coefficients"] *= 1e9
    with np.errstate(all="ignore"):
        assert "sd" in load_fields(fields, tmp_path / "sharp.fastlap").moments()


def test_a_density_too_sharp_to_draw_from_says_so_and_does_not_hang(tmp_path):
    fields = fields_of(fitted("Tensor"), tmp_path)
    fields["curve"]["coefficients"] *= 1e12
    with pytest.raises(fl.InferenceError, match="too sharp"):
        load_fields(fields, tmp_path / "sharp.fastlap").rvs(100, rng=0)
