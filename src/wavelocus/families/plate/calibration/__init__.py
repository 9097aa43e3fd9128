"""The propagation model of a plate, from its baseline."""
