"""How far the Laplace approximation is from the posterior: an estimate, and three bounds."""
