"""The table of methods, and a short module for each."""
