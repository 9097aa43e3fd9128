"""Methods for sensor arrays on plates and blocks."""
