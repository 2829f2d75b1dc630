"""Mixed and additive models: a structured Cholesky factor, passes over the rows, and the posteriors built on them."""
