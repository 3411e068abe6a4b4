"""Integer reasoning about sizes and subscripts: a normal form, a prover, bounds and a simplifier."""
