"""The rows of a regression, from the form in which users hold them to the one that the likelihood reads."""
