"""Encoders and detectors, in plain PyTorch."""
