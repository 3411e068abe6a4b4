"""Ways into the graph from other notations."""
