"""Duplicate search, as functions on arrays and tables."""
