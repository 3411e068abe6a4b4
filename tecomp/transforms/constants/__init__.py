"""Work on constants, done once when a kernel is built. These passes go from graph to graph, before the contract.

`known` says which stages depend on constants alone, `layouts` orders the axes of intermediates to suit the weights
that make them, `panels` packs those weights, and `folding` puts arrays in place of stages.
"""
