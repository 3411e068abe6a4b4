"""The automatic scheduler for a GPU. Neighbouring threads take neighbours in memory.

How a reduction is shared among threads depends on sizes alone, so its result is the same from run to run.
"""
