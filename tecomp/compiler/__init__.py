"""From functions and programs to loaded machine code."""
