"""The target contract, and the targets that wrap another: a prior, bounds, differences, Hypers, new coordinates."""
