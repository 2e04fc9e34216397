"""Errors that come in runs. Each is reported once, as a finding, and not label by label."""
