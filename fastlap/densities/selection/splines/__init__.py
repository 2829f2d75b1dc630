"""The default model of one column: a cubic spline whose knots the data place."""
