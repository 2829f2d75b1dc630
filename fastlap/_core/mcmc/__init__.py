"""Markov chains on any target, and their diagnostics."""
