"""The log-density model: its likelihood, and the quadrature behind it."""
