"""Rewrites the outputs and the pictures that the README and the manual show: python -m docs.refresh [PAGE...]

With no page named it does them all, and also runs the scripts in examples/ that draw the other pictures. The outputs of
PyMC's examples are left as they are unless PyMC is installed. scaling.png is a measurement, which benchmarks/scaling.py
makes.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import matplotlib

from docs import pages

PICTURES = pages.ROOT / "docs" / "pictures"
SCRIPTS = ["faithful.py", "gallery.py", "finney.py", "theory/approximation.py", "theory/estimation.py"]
DOTS_PER_INCH = 90


def refresh(page: Path, *, pymc: bool) -> None:
    if not any(bool(example["pymc"]) == pymc for example in pages.examples(page)):
        return
    text = page.read_text(encoding="utf-8")
    with pages.added_parts(page) as namespace:
        outcomes = list(pages.run(page, namespace, pymc=pymc))
    for example, printed, figure in reversed(outcomes):
        start = example.end("code") + len("```\n")
        end = example.end("output") if example["output"] else start
        lines = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
        text = text[:start] + (f"\n```text\n{lines}```\n" if printed else "") + text[end:]
        if example["picture"] and figure:
            figure.savefig(page.parent / example["picture"], dpi=DOTS_PER_INCH, bbox_inches="tight")
    page.write_text(text, encoding="utf-8")


def main(names: list[str]) -> None:
    matplotlib.use("agg")
    has_pymc = importlib.util.find_spec("pymc") is not None
    for page in [Path(name).resolve() for name in names] or pages.PAGES:
        print(page.relative_to(pages.ROOT), flush=True)
        refresh(page, pymc=False)
        if has_pymc:
            refresh(page, pymc=True)
        elif any(example["pymc"] for example in pages.examples(page)):
            print("  PyMC is not installed, so its outputs stay as they are.")
    for script in [] if names else SCRIPTS:
        print(f"examples/{script}", flush=True)
        command = [sys.executable, pages.ROOT / "examples" / script]
        subprocess.run(command, cwd=PICTURES, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
