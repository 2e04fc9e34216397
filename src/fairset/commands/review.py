"""`fairset review` and `fairset export`."""
