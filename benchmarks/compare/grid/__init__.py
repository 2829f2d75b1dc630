"""Every family of regression at every shape, against its own Laplace fit and against the fastest peer."""
