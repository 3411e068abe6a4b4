"""Schedules contractions: reductions whose reads each miss some output axis, so that a tile can reuse them."""
