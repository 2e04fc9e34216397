"""Fairset makes image data sets fit to train and test on."""
