"""Metrics that compare findings and images with the truth."""
