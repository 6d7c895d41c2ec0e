"""Moving in from other savers."""
