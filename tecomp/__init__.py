"""tecomp: write a tensor's element formula once, and run it at every size."""
