"""Validating and generating synthetic images, as functions on arrays."""
