"""Pixels to features: weights, runtimes and the cache."""
