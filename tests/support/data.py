"""The public data sets that tests share."""

from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[2] / "examples" / "data"


ERUPTIONS, WAITING = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1).T
