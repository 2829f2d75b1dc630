"""Density estimation: from a sample, through the choice of a model, to bands and answers."""
