"""Python's loops and branches on sizes and data, recorded as the graph's."""
