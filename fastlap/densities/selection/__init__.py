"""The choices that `density` makes from the data. The evidence decides each, and none uses random numbers.

choose.py takes the steps in order:

- maps.py proposes maps from x to [0, 1], and censored_maps.py joins tails to them for censored data.
- splines/ (one column) or tensors/ (several) searches for a basis on each map.
- smoothness/ fits each basis under families of priors, which gives its evidence, and averages the families.

goodness_of_fit.py then holds the chosen curve to the data.

The constants here are judgements, unless a comment derives one. Most only limit what is tried, and so trade time
against the chance of missing a better model.
"""
