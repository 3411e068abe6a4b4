"""The automatic scheduler. It looks at access patterns, and acts only through directives."""
