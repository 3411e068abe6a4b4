"""Shared libraries, with their C headers."""
