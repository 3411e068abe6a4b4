"""Python and NumPy code as a graph, with the guards under which that graph means the same."""
