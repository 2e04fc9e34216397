"""`fairset serve`."""
