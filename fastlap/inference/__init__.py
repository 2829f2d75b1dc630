"""What is computed from a model."""
