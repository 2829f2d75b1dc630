"""Files that a release once wrote. Every later release must read them, and give the answers stored beside them.

Never write one again to pass: a failure here means that users' files would be misread.
"""

import json
import zipfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from fastlap._util import labels
from fastlap.regression.formula import column_types, functions, nodes, operators
from support.regressions import frame, lasting_answers

FOLDER = Path(__file__).with_name("saved")


@pytest.mark.parametrize("stem", sorted(path.stem for path in FOLDER.glob("*.fastlap")))
def test_an_earlier_file_gives_the_same_answers(stem):
    fit = fl.load(FOLDER / f"{stem}.fastlap")
    answers = lasting_answers(stem.rpartition("_")[0], fit)
    expected = json.loads((FOLDER / f"{stem}.json").read_text())
    assert answers.keys() == expected.keys()
    for key, value in expected.items():
        if key in ("names", "method", "check"):
            assert answers[key] == value
        elif key == "predict_by_draws" or (stem, key) == ("as_in_r_v1", "predict"):
            # These were stored from draws, whose relative sds of up to 0.3 leave a Monte Carlo error of 0.005 in each.
            assert_allclose(answers[key], value, rtol=0.03)
        else:
            # A skew correction has a term in single precision.
            assert_allclose(answers[key], value, rtol=1e-6 if fit.method == "skew_laplace" else 1e-8, err_msg=key)


def test_an_earlier_file_draws_responses_around_its_predictions():
    fit, new = fl.load(FOLDER / "frame_v1.fastlap"), frame(20)
    # The responses are out of at most 4 trials, so their sd is at most 1, and this allows 5 standard errors.
    assert_allclose(fit.sample_predictive(new, 10_000, rng=0).mean(axis=0), fit.predict(new), atol=0.05)


def test_the_earlier_files_use_every_word_of_the_format():
    """So a new function, transform or type fails here until a file with it is added."""
    words = set()

    def note(fields):
        words.update((key, value) for key, value in fields.items() if isinstance(value, str))
        return fields

    for path in FOLDER.glob("*.fastlap"):
        with zipfile.ZipFile(path) as file:
            json.loads(file.read("fastlap.json"), object_hook=note)
    wanted = {("name", name) for name in (*functions.FUNCTIONS, *nodes.TRANSFORMS)}
    wanted |= {("symbol", symbol) for symbol in (*operators.BINARY, *operators.UNARY)}
    wanted |= {("type", kind) for kind in (*labels.TYPES, *column_types.STORED_TYPES)}
    assert wanted - words == set()
