"""Models with hyperparameters: coordinates in which they are easy to sample, and empirical Bayes."""
