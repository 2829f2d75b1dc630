import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), namespace)
