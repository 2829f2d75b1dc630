"""The default model of two or three columns: products of waves, along the best axes.

principal_axes.py proposes spaces. search.py grows a basis in each, under the prior of matern.py. reduction.py makes the
chosen model quick to sample.
"""
