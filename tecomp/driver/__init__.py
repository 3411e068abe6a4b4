"""From a definition to something callable: build, variants, calls and jit."""
