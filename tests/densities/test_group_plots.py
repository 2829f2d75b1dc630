"""Several distributions on one axes: their colours, legend entries and limits."""

import numpy as np
import pytest

import fastlap as fl

Figure = pytest.importorskip("matplotlib.figure").Figure
to_hex = pytest.importorskip("matplotlib.colors").to_hex


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    samples = {
        "smooth": rng.normal(size=300),
        "discrete": rng.poisson(2, 300),
        "mixed": rng.gamma(3, size=300) * (rng.random(300) < 0.6),
        "joint": rng.normal(size=(100, 2)),
        "peak": rng.normal(30, 0.01, 300),
    }
    return {name: fl.density(x, method="laplace", rng=0) for name, x in samples.items()}


@pytest.fixture
def ax():
    return Figure().subplots()


def entries(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def colours(ax):
    return [to_hex(handle.get_color()) for handle in ax.get_legend().legend_handles]


@pytest.mark.parametrize("kind", ["smooth", "discrete", "mixed", "joint"])
def test_each_curve_has_one_entry_of_plain_text_and_its_own_colour(fits, kind, ax):
    labels = [r"$5 to \nonsense$", "_first", 0]
    for label in labels:
        fits[kind].plot(ax, label=label)
    assert entries(ax) == [str(label) for label in labels]
    assert colours(ax) == [to_hex(f"C{k}") for k in range(3)]
    ax.figure.draw_without_rendering()  # which fails if the first label is read as mathematics


@pytest.mark.parametrize("kind", ["smooth", "discrete", "mixed"])
def test_a_given_colour_is_that_of_every_part(fits, kind, ax):
    fits[kind].plot(ax, color="purple")
    drawn = [line.get_color() for line in ax.lines]
    drawn += [colour for part in ax.collections for colour in (*part.get_facecolor(), *part.get_edgecolor())]
    assert {to_hex(colour) for colour in drawn} == {to_hex("purple")}


def test_what_the_user_drew_keeps_its_entry_and_its_mathematics(fits, ax):
    ax.plot([0, 1], [0, 0], label=r"$\alpha$")
    ax.plot([0, 1], [0, 0])
    fits["smooth"].plot(ax)
    assert entries(ax) == ["density, with 95% bands", r"$\alpha$"]
    assert [text.get_parse_math() for text in ax.get_legend().texts] == [False, True]


@pytest.mark.parametrize("order", [1, -1])
def test_the_limits_hold_every_curve(fits, order, ax):
    for kind in ["mixed", "peak"][::order]:
        fits[kind].plot(ax, label=kind)
    assert ax.get_xlim()[0] < 0 < 30 < ax.get_xlim()[1]
    assert ax.get_ylim()[0] == 0 < fits["peak"].pdf(30) < ax.get_ylim()[1]


def test_stems_stand_side_by_side(fits, ax):
    for label in "abc":
        fits["discrete"].plot(ax, label=label)
    assert len({line.get_transform().transform((1, 0))[0] for line in ax.lines}) == 3


def test_the_curve_of_censored_data_stops_where_they_do(ax, rng):
    x = rng.normal(size=500)
    fl.density(np.minimum(x, 0.5), censored=x > 0.5, method="laplace", rng=0).plot(ax)
    assert ax.lines[0].get_xdata().max() == pytest.approx(0.5)
