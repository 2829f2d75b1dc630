"""What `density` returns: one density, a posterior over densities, and the questions that it answers."""
