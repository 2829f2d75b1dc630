"""Studies of mixed and additive models: `promise`, `calibration`, `speed` and `growth`, each run by `python -m`."""
