"""Plates with a few sensors."""
