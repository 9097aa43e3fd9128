"""Study files and instrument files."""
