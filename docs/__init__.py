"""The manual, and the code that runs and checks its examples."""
