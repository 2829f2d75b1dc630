"""Times the steps of docs/porting.md, from the code on that page."""

import re
import time
from pathlib import Path

from benchmarks.timing import side_by_side

STEPS = ["run_prototype", "run_with_kernels", "run_custom", "run_built_in"]


def main():
    page = {}
    for block in re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/porting.md").read_text(), re.DOTALL
    ):
        exec(block, page)
    start = time.perf_counter()
    page["run_custom"]()
    print(f"run_custom, the first time, with Numba's import and compilation: {time.perf_counter() - start:.1f} s")
    times = side_by_side(*(page[step] for step in STEPS), rounds=11)
    for step, seconds in zip(STEPS, times, strict=True):
        print(f"{step:18}{seconds * 1e3:7.1f} ms {times[0] / seconds:6.1f} times as fast")


if __name__ == "__main__":
    main()
