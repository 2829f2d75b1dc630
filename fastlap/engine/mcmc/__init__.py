"""Markov chain Monte Carlo, the last rung of the ladder."""
