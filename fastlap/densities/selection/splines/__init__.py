"""The default model of one column: a cubic spline whose knots the data place.

search.py fits and refines in turn. knots.py says where to add knots, and knot_spacing.py how close they may come.
"""
