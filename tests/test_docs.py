import importlib
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastlap as fl
from fastlap.engine.mcmc.chains import SAMPLERS
from fastlap.engine.results.diagnostics import Series

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
CHECKED_BELOW = ["architecture.md", "porting.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", TEXTS[page], re.DOTALL)


def run(page, **namespace):
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", [page for page in TEXTS if blocks(page, "python") and page not in CHECKED_BELOW])
def test_the_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    run(page)


@pytest.mark.checkout
def test_the_added_basis_family_and_sampler_give_right_answers(tmp_path):
    (tmp_path / "added.pyx").write_text("\n".join(blocks("architecture.md", "cython")))
    folders = np.get_include(), ROOT / "fastlap" / "_core" / "simd" / "c", ROOT / "fastlap" / "_core" / "util"
    environment = os.environ | {"CFLAGS": " ".join(["-O0", *(f"-I{one}" for one in folders)]), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "added.pyx"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    with mock.patch.dict(SAMPLERS), mock.patch.object(sys, "path", [str(tmp_path), *sys.path]):
        page = run("architecture.md", **vars(importlib.import_module("added")))

    low, high = page["by_sines"].band(x := np.linspace(0.1, 0.9, 9), 0.999)
    assert np.all((low < 6 * x * (1 - x)) & (6 * x * (1 - x) < high))
    waits, draws = page["waits"], page["run"]
    exact = stats.expon(scale=np.exp(waits.mean[0] + waits.mean[1] * page["x"])).logpdf(waits.model.response.y)
    assert_allclose(waits.log_likelihood(waits.mean)[0], exact)
    assert np.all(np.abs(waits.mean - [1, 0.5]) < 4 * waits.sd)
    assert np.all(np.abs(draws.mean - waits.mean) < 0.1 * waits.sd + 4 * draws.mcse_mean)
    assert np.all(np.abs(draws.sd - waits.sd) < 0.1 * waits.sd + 4 * draws.mcse_sd)


@pytest.fixture(scope="module")
def porting_page():
    return run("porting.md")


@pytest.mark.parametrize("result", ["post", "labelled"])
def test_the_port_by_one_line_is_compiled_and_keeps_the_promise(porting_page, result):
    page, post = porting_page, porting_page[result]
    assert post.model.compiled
    # The exact posterior, by the midpoint rule on a grid whose edges hold no mass.
    axes = np.linspace(20, 65, 60), np.linspace(3, 18, 60), np.linspace(0.05, 9, 60)
    activity, half_life, background = np.meshgrid(*axes, indexing="ij", sparse=True)
    log_density = -activity / 100 + np.log(background) - background / 5
    for minute, count in zip(page["minutes"], page["counts"], strict=True):
        rate = background + activity * 0.5 ** (minute / half_life)
        log_density = log_density + count * np.log(rate) - rate
    mass = special.softmax(log_density)
    for index, axis in enumerate(axes):
        marginal = np.moveaxis(mass, index, 0).sum(axis=(1, 2))
        assert max(marginal[0], marginal[-1]) < 1e-5
        mean = marginal @ axis
        sd = np.sqrt(marginal @ (axis - mean) ** 2)
        assert abs(post.mean[index] - mean) < 0.1 * sd
        assert abs(post.sd[index] / sd - 1) < 0.1


def test_the_porting_pages_metropolis_loop_agrees_with_its_port(porting_page):
    draws, post = porting_page["metropolis"](4000), porting_page["post"]
    errors = np.array([Series(column[None]).mcse_mean() for column in draws.T])
    assert np.all(np.abs(draws.mean(axis=0) - post.mean) < 4 * errors + 0.1 * post.sd)


def test_every_step_to_the_built_in_model_gives_the_same_posterior(porting_page):
    page = porting_page
    assert fl.Custom(page["logp"], np.zeros(32)).compiled
    prototype = page["run_prototype"]()
    errors = np.array([(Series(column[None]).mcse_mean(), Series(column[None]).mcse_sd()) for column in prototype.T]).T
    for step in ("run_with_kernels", "run_custom", "run_built_in"):
        draws = page[step]()
        differences = np.array([draws.mean(axis=0) - prototype.mean(axis=0), draws.std(axis=0) - prototype.std(axis=0)])
        assert np.all(np.abs(differences) < 4.5 * np.sqrt(2) * errors)  # 192 comparisons


def test_every_public_call_documents_its_parameters_and_its_result():
    script, calls = runpy.run_path(str(ROOT / "docs" / "build_api.py")), {}
    for title, entries in script["sections"]().items():
        for name, entry in entries.items():
            if script["is_called_by_users"](title, entry):
                calls[name] = entry
            calls |= {f"{name}.{label}": one for label, one in script["members"](entry) if inspect.isfunction(one)}
    faults = []
    for name, call in calls.items():
        parts, signature = script["docstring_sections"](call), inspect.signature(call)
        heads = [head.partition(" :")[0] for head, _ in script["fields"](parts.get("Parameters", ""))]
        documented = {one.strip(" *") for head in heads for one in head.split(",") if one}
        if documented != set(signature.parameters) - {"self"}:
            faults.append(f"{name}: Parameters")
        if inspect.isfunction(call) and signature.return_annotation is not None and "Returns" not in parts:
            faults.append(f"{name}: Returns")
    assert len(calls) > 100
    assert faults == []


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs" / "build_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/build_api.py"


@pytest.mark.checkout
def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(((?!http)[^)]+)\)", prose(page))):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    assert all(f"docs/{page.name}" in prose(PAGES[0]) for page in PAGES[1:])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
