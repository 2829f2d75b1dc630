"""Treats the scales of a user's hierarchy as hyperparameters, though none has been declared.

A scale t is a coordinate that sets the width of others, as the sd of some group effects does. The others then get the
coordinates that they would under a `Hyper`: v = origin + axes (m(t) + exp(l(t)) z), with splines m and l through
Gaussian fits at some nodes, and a normal score in place of t. The Jacobian is exact whatever the fits, so poor ones
cost draws and add no bias.

A scale has no declared range, and there may be several among thousands of coordinates. So in place of Laplace's
approximation on a grid, each scale has a line of cheap fits of its own, and their maps are applied one after another.

| file | job |
|---|---|
| detection.py | Which coordinates are scales |
| starts.py | A first point, where the posterior has no mode to serve as one |
| axes.py | Axes along which each scale stretches its own effects and no others |
| fits.py | The means and sds along those axes, given the scales |
| walks.py | Such fits from one tail of a scale to the other |
| posterior.py | The posterior in the new coordinates, which the samplers take as a model |
| ramps.py | A further tilt, for positive effects with heavy tails |
| judgements.py | Whether a walk is of use, and whether its funnel is gone |
| search.py | Puts those steps together |
"""
