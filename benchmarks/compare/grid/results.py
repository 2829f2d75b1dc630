"""The measurements on disk, one file each, so that any can be run again alone."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[3] / "build" / "regression_grid"


def _path(key):
    return FOLDER / f"{'-'.join(key)}.json"


def save(key, result):
    FOLDER.mkdir(parents=True, exist_ok=True)
    _path(key).write_text(json.dumps(result))


def load(*key):
    """An empty dict if there is none."""
    return json.loads(_path(key).read_text()) if _path(key).exists() else {}
