"""How smooth a log density is: families of priors, the evidence for each, and their average.

- evidence.py has the method, and says why it is not the engine's. Start there.
- roughness.py defines the differences that a penalty acts on, and penalties.py the families of such penalties.
- dense_family.py fits any family that has no banded form.
- averaging.py makes one prior of all the fitted families, and empty_stretches.py firms it where there are no data.
"""
