"""Each command's settings. The command line, the Python functions and job files are all made from these."""
