"""Models that the user writes.

model.py has `Custom`. functions.py checks the user's functions and makes a target of them: bridge.py compiles a
snapshot.py of each with Numba, and comparison.py holds the result to Python.
"""
