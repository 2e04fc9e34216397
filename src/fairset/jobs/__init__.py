"""Ray Data pipelines, one per command."""
