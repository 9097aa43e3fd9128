"""The ray simulator of plates."""
