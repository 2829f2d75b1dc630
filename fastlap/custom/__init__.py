"""Models that the user writes."""
