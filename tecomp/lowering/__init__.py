"""From a schedule to a loop program, and the passes that ready it for code generation."""
