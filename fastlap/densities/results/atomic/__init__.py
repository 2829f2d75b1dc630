"""Results in which some values, the atoms, have a probability of their own."""
