"""Argument checks, threads, data sources and other small tools that know nothing of any model."""
