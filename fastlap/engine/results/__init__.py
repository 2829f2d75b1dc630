"""What comes back, with its tables and plots. Nothing here runs inference."""
