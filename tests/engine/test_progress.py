"""What a long run shows."""

import threading
import time

import numpy as np
import pytest

import fastlap as fl
from fastlap.engine import progress


class Skewed:
    """A log density that stays in Python, and that can be made to stall once, away from x0."""

    stall = 0.0

    def __call__(self, v, shape=3.0):
        memoryview(v)  # which no record can stand for
        if self.stall and v[0] != 1:
            time.sleep(self.stall)
            self.stall = 0
        return (shape - 1) * np.log(v[0]) - v[0] - v[1] ** 2 / 2


class WithObstacle(fl.Custom):
    obstacle = "Line 3 keeps it in Python."


def model_of(logp, kind=fl.Custom, **options):
    return kind(logp, [1, 1], bounds=[(0, None), None], **options)


def test_each_phase_of_a_fit_is_named(capsys):
    threads = threading.active_count()
    fl.fit(model_of(Skewed()), rng=0, progress=True)
    shown = capsys.readouterr().err
    places = [shown.index(name) for name in ["the mode", "proper", "other modes", "Importance", "funnels"]]
    assert places == sorted(places)
    assert threading.active_count() == threads


@pytest.mark.parametrize("show", [None, False])
def test_a_stalled_call_is_shown_with_the_obstacle_once(show, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", 0.1)
    logp = Skewed()
    model = WithObstacle(logp, [1, 1], bounds=[(0, None), None])
    assert not model.compiled
    logp.stall = 0.6
    fl.laplace(model, progress=show)
    shown = capsys.readouterr().err
    if show is None:
        assert shown.count(WithObstacle.obstacle) == 1
        assert shown.index(WithObstacle.obstacle) < shown.index("Finding the mode")
    else:
        assert not shown


def test_a_short_run_says_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", 1e9)
    gaussian = fl.laplace(model_of(Skewed(), WithObstacle))
    assert not capsys.readouterr().err
    fl.accuracy(gaussian, draws=100, rng=0, progress=True)
    shown = capsys.readouterr().err
    assert "Importance sampling" in shown
    assert WithObstacle.obstacle not in shown


def test_an_error_ends_the_display(capsys):
    threads = threading.active_count()
    with pytest.raises(fl.InferenceError, match="improper"):
        fl.laplace(model_of(Skewed(), args=(0.0,)), progress=True)
    assert threading.active_count() == threads
    capsys.readouterr()
    progress.phase("Nothing runs")
    assert not capsys.readouterr().err
