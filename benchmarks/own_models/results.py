"""The measurements on disk: one file for each job and model, so that any can be run again alone."""

import pickle
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "own_models"


def path(job, name):
    return FOLDER / f"{job}-{name}.pickle"


def save(job, name, runs):
    FOLDER.mkdir(parents=True, exist_ok=True)
    path(job, name).write_bytes(pickle.dumps(runs))


def load(job, name):
    """A dict for each run, or an empty list if there is none."""
    return pickle.loads(path(job, name).read_bytes()) if path(job, name).exists() else []
