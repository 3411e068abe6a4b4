"""A call of a kernel: its arguments, the code that checks its sizes, and what Python does when native code cannot."""
