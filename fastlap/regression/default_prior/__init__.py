"""The prior of a regression that is given none."""
