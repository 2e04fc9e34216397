"""Ray actors: each holds its models on one device."""
