"""The user's language: scalars with operators, tensors and stages, each a thin wrapper around a node of the IR."""
