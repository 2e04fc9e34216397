"""Label cleaning, as functions on arrays and tables."""
