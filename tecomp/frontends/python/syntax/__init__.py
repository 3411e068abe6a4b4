"""Rewrites a function's syntax tree, so that tracing sees its calls, its loops and its branches."""
