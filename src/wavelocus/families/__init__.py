"""One package for each family of specimens."""
