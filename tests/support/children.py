"""Runs a test's code in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fastlap


def command(function, *args):
    """Calls a function of a test module, and prints what it returns as JSON."""
    call = f"{function.__module__}.{function.__name__}(*{args!r})"
    return [sys.executable, "-c", f"import json, {function.__module__}; print(json.dumps({call}))"]


def environment(**variables):
    paths = [Path(__file__).parents[1], Path(fastlap.__file__).parents[1]]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))} | variables


def in_child(function, *args, **variables):
    """The timeout is only there to turn a hang into a failure."""
    done = subprocess.run(
        command(function, *args), env=environment(**variables), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
