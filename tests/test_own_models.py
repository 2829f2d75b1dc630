"""The models of benchmarks/own_models, and the arithmetic of its report. The peers are not needed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from benchmarks.own_models import models, report, results, rules


@pytest.mark.parametrize("name", models.NAMES)
def test_each_model_is_compiled_and_has_pythons_value_and_slope(name):
    module = models.load(name)
    model = fl.Custom(module.logp, module.x0, args=module.args)
    assert model.compiled
    rng = np.random.default_rng(0)
    point, direction = module.x0 + rng.uniform(0, 0.05, model.dim), rng.normal(size=model.dim)
    value, gradient = model.target()(point, 1)
    step = 1e-4
    below, middle, above = (module.logp(point + k * step * direction, *module.args) for k in (-1, 0, 1))
    assert_allclose(value, middle, rtol=1e-6)  # an ODE's solver sets this tolerance
    assert_allclose(gradient @ direction, (above - below) / (2 * step), rtol=1e-4)


def test_only_the_sampling_is_scaled_to_the_goal():
    # 6 s of warm-up, and 2 s of sampling that gave half of the goal.
    assert rules.seconds_to_goal(8, 3000, 1000, rules.EFFECTIVE_DRAWS / 2) == pytest.approx(10)


def test_a_peer_with_another_density_is_refused():
    module = models.load("line_fit")
    draws = module.x0 + np.random.default_rng(0).normal(0, 0.1, (50, 3))
    rules.require_same_density("line_fit", lambda v: module.logp(v, *module.args) + 7, draws)
    with pytest.raises(AssertionError, match="another posterior"):
        rules.require_same_density("line_fit", lambda v: module.logp(v, *module.args) + v[0], draws)


def test_the_report_takes_a_peers_better_setting_and_meets_no_target_unmeasured(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    draws = stats.norm.ppf((np.arange(10_000)[:, None] + 0.5) / 10_000)
    timings = [("diag_e", 9.0), ("dense_e", 2.0), ("dense_e", 4.0), ("dense_e", 3.0)]
    results.save("stanli", "garch", [{"setting": one, "seconds": time, "draws": draws} for one, time in timings])
    answer = {"mean": np.array([0.05]), "sd": np.ones(1), "interval": np.array([[-1.96, 1.96]])}
    results.save("fastlap", "garch", [{"seconds": 0.5, "compiled": True, "method": "importance", **answer}])

    assert not report.report(["garch"])
    printed = capsys.readouterr().out
    assert "| GARCH | 4 | yes | importance | 0.50 | 500 | 6.0 |" in printed
    assert "| Times as fast as emcee | not measured |" in printed
    assert "| Fits that keep the promise, in percent | 100 |" in printed
