"""The loops of importance sampling."""
