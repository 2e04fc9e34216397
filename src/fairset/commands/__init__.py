"""Each command's options, and what it prints."""
