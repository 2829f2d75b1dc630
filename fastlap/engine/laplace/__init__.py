"""Modes, the Gaussian approximation at each, and the reasons why there may be none."""
