"""Localisation and sizing with the phase of the waves, on a plate whose baseline a ray model reproduces."""
