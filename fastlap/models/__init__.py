"""What is believed: a log posterior on R^dim, compiled to the target contract."""
