"""Stages, the directives that arrange their loops, and the scripts that record those directives."""
