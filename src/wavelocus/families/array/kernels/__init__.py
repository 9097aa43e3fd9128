"""Compiled kernels of the array methods."""
