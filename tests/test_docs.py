import re
from pathlib import Path

import numpy as np
import pytest

import fastlap as fl
from fastlap.results.diagnostics import Series

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


def run(page):
    namespace = {}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", BLOCKS)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    run(page)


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
