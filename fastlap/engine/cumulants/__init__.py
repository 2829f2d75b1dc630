"""The third and fourth derivatives of a likelihood, which the skew correction and the error bounds need."""
