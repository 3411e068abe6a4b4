"""The back end of `torch.compile`. It only builds graphs of `te` stages.

`backend` has AOTAutograd make pure forward and backward graphs, `splitting` walks one and leaves to PyTorch what has no
formula, `segment` turns each run of the other nodes into a kernel, and `operators` has the formulas.
"""
