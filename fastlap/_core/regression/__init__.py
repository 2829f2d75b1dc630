"""The families and the likelihood of a generalised linear model."""
