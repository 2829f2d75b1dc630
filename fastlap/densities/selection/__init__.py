"""The choices that `density` makes from the data. None of them uses random numbers."""
