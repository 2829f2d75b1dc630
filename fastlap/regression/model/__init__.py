"""The generalised linear model, and the other coordinates in which it is sampled."""
