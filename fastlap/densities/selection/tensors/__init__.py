"""The default model of two or three columns: products of waves, along the best axes."""
