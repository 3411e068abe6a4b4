"""Definitions as data, and the files that hold them. docs/formats.md specifies both."""
