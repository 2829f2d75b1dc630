"""Threads, Ctrl-C, LAPACK, order statistics and special functions."""
