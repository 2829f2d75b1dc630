"""The grid of regressions: `python -m benchmarks.compare.grid [words]`.

The words choose families, shapes and interfaces; `fastlap` or `peers`; and `fits`, `predict` or `loop`. Where none of
a kind is named, all are taken. Each result is saved in build/regression_grid as it comes, and the tables at the end are
made from what is there. `report` prints them and runs nothing. The exit status is 1 if a target is missed.
"""

import argparse
import sys

from benchmarks.compare.grid.run import OWN_LIMIT, PEER_CAP, WORDS, regression_grid
from benchmarks.compare.targets import print_targets


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help=", ".join(WORDS))
    parser.add_argument("--cap", type=float, default=PEER_CAP, help="seconds at which a peer is cut off, and counted")
    parser.add_argument("--limit", type=float, default=OWN_LIMIT, help="seconds at which a fit by fastlap has failed")
    options = parser.parse_args()
    if unknown := [word for word in options.words if word not in WORDS]:
        parser.error(f"{', '.join(unknown)} is not known. Choose from {', '.join(WORDS)}.")
    return 0 if print_targets(regression_grid(options.words, options.cap, options.limit)) else 1


if __name__ == "__main__":
    sys.exit(main())
