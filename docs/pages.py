"""Finds and runs the examples in the README and the manual.

An example is a `python` block. If it prints, a `text` block with that output comes next. If it draws a picture that the
page shows, the link to that comes next. The examples of a page run in order, in one namespace, from the repository's
root. Those marked `python pymc` need PyMC, and use no name from the unmarked ones.
"""

import contextlib
import importlib
import io
import linecache
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from fastlap.engine.mcmc.chains import SAMPLERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

EXAMPLE = re.compile(
    r"^```python(?P<pymc> pymc)?\n(?P<code>.*?)^```\n"
    r"(?P<output>\n*```text\n(?P<shown>.*?)^```\n)?"
    r"(?:\n*!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.DOTALL | re.MULTILINE,
)


class Outcome(NamedTuple):
    """What an `example`, which is a match of EXAMPLE, has `printed`, and the `figure` that it drew last."""

    example: re.Match[str]
    printed: str
    figure: Figure | None


def examples(page: Path) -> list[re.Match[str]]:
    return list(EXAMPLE.finditer(page.read_text(encoding="utf-8")))


@contextlib.contextmanager
def added_parts(page: Path) -> Iterator[dict[str, Any]]:
    """The names that a page's `cython` blocks define, once compiled. A sampler that it adds is removed afterwards."""
    blocks = re.findall(r"```cython\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    if not blocks:
        yield {}
        return
    core = ROOT / "fastlap" / "_core"
    flags = " ".join(["-O0", *(f"-I{one}" for one in (np.get_include(), core / "simd" / "c", core / "util"))])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "added.pyx").write_text("\n".join(blocks))
        command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "added.pyx"]
        subprocess.run(command, cwd=folder, env=os.environ | {"CFLAGS": flags, "PYTHONPATH": str(ROOT)}, check=True)
        with mock.patch.dict(SAMPLERS), mock.patch.object(sys, "path", [folder, *sys.path]):
            yield dict(vars(importlib.import_module("added")))


def run(page: Path, namespace: dict[str, Any], *, pymc: bool = False) -> Iterator[Outcome]:
    """Run the examples that need PyMC, or else all the others."""
    for example in examples(page):
        if bool(example["pymc"]) != pymc:
            continue
        # The recorder reads a function's source, as it can in a file or a notebook.
        code = example["code"]
        name = f"<{page.name}, example at line {example.string.count(chr(10), 0, example.start()) + 1}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), namespace)
        figure = plt.gcf() if plt.get_fignums() else None
        plt.close("all")
        yield Outcome(example, printed.getvalue(), figure)
