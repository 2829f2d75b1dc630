"""Matrices that are read a block of rows at a time, and the higher derivatives of a sum over their rows."""
