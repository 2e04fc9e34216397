"""`fairset submit`."""
