"""SymPy's formulas as ours. SymPy itself is imported on first use."""
