"""What intervals assume beyond the extreme observations, where the model's tails are only a convention.

- pareto.py finds the posterior of a generalised Pareto tail, from the outer part of a fitted curve.
- tail.py gives each draw of a density one such tail.
- extended.py answers questions from the draws with their new tails, and distribution.py is one such draw.
"""
