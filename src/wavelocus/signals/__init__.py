"""Channel validation, filters, the baseline model and change detection, for all families."""
