"""One measurement, in this process: `python -m benchmarks.own_models.jobs output job name seed [setting]`."""

import importlib
import pickle
import sys
from pathlib import Path

output, job, name, seed, *setting = sys.argv[1:]
result = importlib.import_module(f"{__package__}.{job}").measure(name, int(seed), *setting)
Path(output).write_bytes(pickle.dumps(result))
