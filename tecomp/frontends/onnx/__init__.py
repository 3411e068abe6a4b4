"""The ONNX importer, which users reach as `tecomp.onnx`. It only builds a graph of `te` stages.

`reading` opens the file, `translation` walks its nodes, `operators` has a formula for each, `evaluation` works out
the values that decide shapes, and `model` keeps a kernel for each set of assumptions that this took.
"""
