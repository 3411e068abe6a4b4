"""Turns a loop whose trips are independent into an axis of its stages, and one that accumulates into a reduction.

This goes from graph to graph, before the contract. `nests` walks the graph, `branches` turns small branches into
choices, `affine` finds the conditions under which every trip has the same shapes and plain subscripts, `independence`
tests the trips, and `lifting` adds the axis. Failing that, `strips` may cut the loop into independent parts,
or `batches` compute some of its products ahead.
"""
