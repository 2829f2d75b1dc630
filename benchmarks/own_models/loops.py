"""Builds compiled_loops.pyx beside the results, unless it is up to date, and offers its two loops."""

import ctypes
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import stanli

import fastlap as fl
from benchmarks.own_models.results import FOLDER


def _build():
    FOLDER.mkdir(parents=True, exist_ok=True)
    source = shutil.copy2(Path(__file__).with_name("compiled_loops.pyx"), FOLDER)
    directives = "boundscheck=False,wraparound=False"
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-q", "-i", "-X", directives, source]
    environment = os.environ | {"PYTHONPATH": str(Path(fl.__file__).parents[1]), "CFLAGS": "-O1"}
    subprocess.run(command, cwd=FOLDER, env=environment, check=True, stdout=subprocess.DEVNULL)
    sys.path.append(str(FOLDER))
    return importlib.import_module("compiled_loops")


_compiled = _build()
# stanli's Python interface has no public way to its C handles, so the `bench` extra pins its version.
_STANLI_GRADIENT = ctypes.cast(stanli._lib.stanli_grad, ctypes.c_void_p).value

of_target = _compiled.of_target


def of_stanli(model, points):
    return _compiled.of_function(_STANLI_GRADIENT, model._m, points)
