"""How smooth a log density is: families of priors, the evidence for each, and their average."""
