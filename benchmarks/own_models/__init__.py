"""Users' own models, from the unchanged NumPy function to a checked posterior, against stanli, PyMC and emcee."""
