"""Stages, the graphs that connect them, and the pipelines that compute them."""
