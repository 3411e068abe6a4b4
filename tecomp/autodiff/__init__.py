"""Reverse-mode differentiation, from a tensor graph to a tensor graph. `gradient.py` is the way in."""
