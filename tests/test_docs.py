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
from scipy import stats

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


def test_every_step_of_the_porting_page_gives_the_same_posterior():
    page = run("porting.md")
    assert fl.Custom(
        page["logp"], np.zeros(32), grad=page["grad"], args=(page["psi"], page["sums"], 9, page["penalty"])
    ).compiled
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
