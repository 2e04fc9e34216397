"""Generated from proto/fairset/v1 by proto/generate.py."""
