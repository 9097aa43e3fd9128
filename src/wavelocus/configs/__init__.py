"""Typed settings, the material table, and bundled examples and recipes."""
