"""Models that are written in PyMC or Stan, and run by their own compiled gradients.

`model` has what the two share. `pymc` and `stan` each make one from the peer's own object.
"""
