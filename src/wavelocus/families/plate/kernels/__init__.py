"""Compiled kernels of the plate methods."""
