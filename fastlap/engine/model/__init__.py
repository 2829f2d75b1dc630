"""What the algorithms may ask of a model, and the wrapper that adds hyperparameters to any."""
