"""Plots, HTML pages and exported files. What is particular to a family comes from its ``View``."""
