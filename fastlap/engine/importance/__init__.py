"""Importance sampling, the middle rung of the ladder."""
