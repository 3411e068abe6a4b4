"""`build`, `Kernel` and the other things that a user holds. They are thin: the work is done below."""
