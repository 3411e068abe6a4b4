"""Each suite is a function from the command line's options to Markdown."""
