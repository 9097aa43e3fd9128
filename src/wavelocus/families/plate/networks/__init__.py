"""Networks of the learned plate method."""
