"""Dispersion, geometry and ray tracing."""
