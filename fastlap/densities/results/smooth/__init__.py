"""Results whose log density is a sum of basis functions, in one column or several."""
