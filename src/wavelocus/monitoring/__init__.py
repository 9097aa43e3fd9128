"""What follows from a series of recordings of one structure: tracks, sensor health and alarms."""
