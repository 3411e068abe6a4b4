"""Measurements of tecomp beside its peers: python -m benchmarks --help."""
