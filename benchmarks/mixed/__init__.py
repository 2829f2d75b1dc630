"""Studies of mixed and additive models: `promise`, `calibration` and `speed`, each run by `python -m`."""
