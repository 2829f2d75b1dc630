"""What a regression returns."""
